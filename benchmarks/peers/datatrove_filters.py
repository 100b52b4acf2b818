"""datatrove's four filters on a file of texts. Prints, as JSON, each one's decisions and its CPU time once warm.

Settings are the defaults, but for Gopher's English stop words, which `--foreign` turns off.
"""

import json
import sys
import time

from datatrove.data import Document
from datatrove.pipeline.filters.c4_filters import C4QualityFilter
from datatrove.pipeline.filters.fineweb_quality_filter import FineWebQualityFilter
from datatrove.pipeline.filters.gopher_quality_filter import GopherQualityFilter
from datatrove.pipeline.filters.gopher_repetition_filter import GopherRepetitionFilter

FILTERS = {
    "builtin:gopher_quality": GopherQualityFilter(**{"min_stop_words": None} if "--foreign" in sys.argv else {}),
    "builtin:gopher_repetition": GopherRepetitionFilter(),
    "builtin:c4": C4QualityFilter(),
    "builtin:fineweb": FineWebQualityFilter(),
}

with open(sys.argv[1]) as file:
    texts = json.load(file)
results = {}
for name, peer in FILTERS.items():
    peer.filter(Document("It loads the tokenizer on first use, so this is not timed.", "0"))
    started = time.process_time()
    answers = [peer.filter(Document(text, "0")) for text in texts]
    cpu = time.process_time() - started
    results[name] = {"cpu": cpu, "reasons": [None if answer is True else answer[1] for answer in answers]}
print(json.dumps(results))
