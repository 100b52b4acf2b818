"""What the benchmarks on Kafka share: a local stack, and pipelines on it."""

import json
import os
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

from assayline.infra.stack import Stack
from tests import kafka

ASSAYLINE = [sys.executable, "-m", "assayline.console.main"]


class Pipeline:
    def __init__(self, stack, **settings):
        self.stack, self.name = stack, kafka.unique_name()
        self.folder = stack.folder / self.name
        self.folder.mkdir()
        (self.folder / "assayline.yaml").write_text(json.dumps({"name": self.name, **settings}))
        self.options = {
            "cwd": self.folder,
            "env": os.environ | dict(line.split("=") for line in stack.environment().split()),
        }

    def command(self, *arguments):
        return subprocess.run(
            [*ASSAYLINE, *map(str, arguments)], **self.options, check=True, stdout=subprocess.PIPE
        ).stdout

    @contextmanager
    def running(self, command=(*ASSAYLINE, "worker")):
        with (self.folder / "log").open("ab") as log, subprocess.Popen(command, **self.options, stderr=log) as process:
            try:
                yield process
                assert not process.poll(), (self.folder / "log").read_text()
            finally:
                process.kill()


@contextmanager
def local_stack():
    with tempfile.TemporaryDirectory() as folder:
        stack = Stack(Path(folder))
        stack.up()
        try:
            yield stack
        finally:
            stack.down(erase=True)
