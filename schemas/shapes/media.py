"""Images, sounds, videos and files. We never open them, and only tell one from another."""

from typing import Any

import xxhash

from assayline.schemas.example import Media
from assayline.schemas.formats import Data
from assayline.schemas.shapes.values import as_text, decoded

_KINDS = ("image", "audio", "video", "file")
MEDIA_PARTS = {
    **{name: kind for kind in _KINDS for name in (kind, f"{kind}_url", f"input_{kind}")},
    "document": "file",
}
"""The type of a message's part, and its kind."""
MEDIA_FIELDS = {name: kind for kind in _KINDS[:3] for name in (kind, f"{kind}s", f"{kind}_url", f"{kind}_path")}
_SOURCES = ("bytes", "data", "url", "path", "source", "value", "file_id", "file_data", *MEDIA_PARTS)
_LONGEST_NAME = 500


def media_of(kind: str, value: Any) -> Media:
    while type(value) is dict and (name := next((name for name in _SOURCES if value.get(name)), None)):
        value = value[name]
    if type(value) is dict and not any(held for name, held in value.items() if name not in ("index", "detail")):
        return Media(kind, "")
    source = as_text(value)
    if len(source) > _LONGEST_NAME or source.startswith("data:"):
        source = xxhash.xxh3_128_hexdigest(source.encode())
    return Media(kind, source)


def attached_to(data: Data) -> tuple[Media, ...]:
    if MEDIA_FIELDS.keys().isdisjoint(data):
        return ()
    media = []
    for name, kind in MEDIA_FIELDS.items():
        if value := decoded(data.get(name)):
            media += [media_of(kind, item) for item in (value if type(value) is list else [value])]
    return tuple(media)
