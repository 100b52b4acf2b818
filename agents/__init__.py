"""The Faust app and its agents. `app.py` shows the topology."""
