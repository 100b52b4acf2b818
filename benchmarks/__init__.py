"""The benchmarks, each a module that can be run."""

import os

# With this set, as in many containers, ours and theirs would compile all their libraries at every start.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
