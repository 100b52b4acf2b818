"""Runs untrusted tasks.

`pool`, `fork_server`, `launch` and `command` run in the worker. The modules in `launch.INSIDE` are sent as
text to the tasks' interpreter, so they use the standard library alone and stay within Python 3.8.
"""
