"""What users call: the command line, the Python API and the dashboard."""
