"""One module per group of commands. Each imports its work when called, so `--help` is quick."""
