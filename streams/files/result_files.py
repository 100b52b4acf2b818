"""The names of the files in a result folder. The folder's store writes them, and no listing takes them for data."""

from assayline.schemas.verdict import ROUTES
from assayline.streams.files.atomic import draft_name
from assayline.streams.store import Log

CHECKPOINT = "checkpoint.json"
VOTES = "votes.log"
FOLDER_LOGS: tuple[Log, ...] = (*ROUTES, "ledger", "suite", "revisions", "waiting", "locations")
RESULT_MARKS = (CHECKPOINT, "ledger.jsonl")
"""A folder that holds all of these is a result folder."""
RESULT_FILES = {
    *(f"{log}.jsonl" for log in FOLDER_LOGS),
    *(CHECKPOINT, draft_name(CHECKPOINT), VOTES, draft_name(VOTES)),
    *("texts.sqlite", "texts.sqlite-wal", "texts.sqlite-shm", "lock"),
    f"{CHECKPOINT}.new",  # Release 0.1.0 left this draft behind if it crashed.
}
"""Every file that a result folder may hold."""
