"""What tells whether an input of a scan still holds what it held."""

from typing import BinaryIO

import xxhash

from assayline.streams.files.inputs import Input, TaskFolder, can_be_read_again
from assayline.streams.files.locations import file_system, remote_errors

_CONTENT_TAGS = ("ETag", "md5Hash", "blob_id")
"""What S3, Google Cloud Storage and Hugging Face call their own hash of a file."""


def fingerprint(location: str) -> str | None:
    """None for a pipe."""
    if isinstance(location, TaskFolder):
        return xxhash.xxh3_128_hexdigest(b"".join(raw for _, raw in Input(location)))
    if not can_be_read_again(location):
        return None
    if "://" not in location:
        with open(location, "rb") as file:
            return _digest(file)
    with remote_errors(location):
        files, path = file_system(location)
        about = files.info(path)
        if tag := next(filter(None, map(about.get, _CONTENT_TAGS)), None):
            return f"{about['size']}:{tag}"
        with files.open(path) as file:
            return _digest(file)


def _digest(file: BinaryIO) -> str:
    digest = xxhash.xxh3_128()
    while block := file.read(2**20):
        digest.update(block)
    return digest.hexdigest()
