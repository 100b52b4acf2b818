"""The job in datatrove: one filter that writes what it rejects, then a writer. Uncompressed, as ours is."""

import sys

from datatrove.executor import LocalPipelineExecutor
from datatrove.pipeline.filters import LambdaFilter
from datatrove.pipeline.readers import JsonlReader
from datatrove.pipeline.writers import JsonlWriter
from job import hits

source, out = sys.argv[1:]
steps = [
    JsonlReader(source),
    LambdaFilter(lambda document: not hits(document.metadata), JsonlWriter(f"{out}/rejected", compression=None)),
    JsonlWriter(f"{out}/kept", compression=None),
]
LocalPipelineExecutor(steps, tasks=1, logging_dir=f"{out}/logs").run()
