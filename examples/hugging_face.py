"""Accepted records as a Hugging Face dataset. Needs `pip install datasets`.

assayline export --from out --out train.parquet
python examples/hugging_face.py train.parquet
"""

import json
import sys
from pathlib import Path

from datasets import Dataset

path = Path(sys.argv[1])
dataset = Dataset.from_parquet(str(path))
manifest = json.loads(path.with_name(f"{path.name}.manifest.json").read_text())
assert len(dataset) == manifest["count"]
print(dataset)
print("Cite this set as", manifest["sha256"])
