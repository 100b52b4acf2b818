"""Packs a verdict with its record, and takes them apart, without ever rewriting the record's bytes."""

import base64
from collections.abc import Sequence
from typing import NamedTuple, cast

import orjson

from assayline.schemas.errors import UserError
from assayline.schemas.verdict import VERSION, VerdictDict

_OPEN = b'{"verdict":'
CLOSING = b"}"
_RECORD = b'},"record":'
_LINE_FEED, _RETURN = b"\n\r"
_RAW = b'null,"raw_base64":"'


class Output(NamedTuple):
    """One message of a route: a verdict and the record that it is about."""

    verdict: VerdictDict
    """What was decided."""
    raw: bytes
    """The producer's bytes."""
    parsed: bool
    """Whether they are a JSON object."""
    key: bytes | None = None
    """The key of the producer's message."""
    headers: Sequence[tuple[str, bytes | None]] = ()
    """The headers of the producer's message."""


def pack(verdict: VerdictDict, raw: bytes, parsed: bool) -> bytes:
    if parsed:
        return b"".join((_OPEN, orjson.dumps(verdict), b',"record":', raw, CLOSING))
    return b"".join((_OPEN, orjson.dumps(verdict), b',"record":', _RAW, base64.b64encode(raw), b'"}'))


def shared_opening(verdict: VerdictDict) -> bytes:
    """What stands before the record, for verdicts like this. It has a `%b` for `id`, `uid` and `source`, in turn."""
    gap = cast(str, orjson.Fragment(b"\0"))
    opening = pack({**verdict, "id": gap, "uid": gap, "source": gap}, b"", True).removesuffix(CLOSING)
    return opening.replace(b"%", b"%%").replace(b"\0", b"%b")


def unpack(envelope: bytes, key: bytes | None = None, headers: Sequence[tuple[str, bytes | None]] = ()) -> Output:
    end = envelope.find(_RECORD)
    while end >= 0:
        try:
            verdict: VerdictDict = orjson.loads(envelope[len(_OPEN) : end + 1])
            break
        except orjson.JSONDecodeError:  # A user's gate measured something that it calls `record`.
            end = envelope.find(_RECORD, end + 1)
    else:
        raise UserError(f"an output holds a message that Assayline did not write: {envelope[:80]!r}")
    check_version(verdict.get("version"), VERSION, "a verdict")
    raw = envelope[end + len(_RECORD) : -1]
    if raw.startswith(_RAW):
        return Output(verdict, base64.b64decode(raw[len(_RAW) : -1]), False, key, headers)
    return Output(verdict, raw, True, key, headers)


def abridged(envelope: bytes, room: int) -> bytes:
    """As much of an envelope as fits in `room`: all of it, its verdict, or the verdict without measurements."""
    if len(envelope) <= room:
        return envelope
    verdict = unpack(envelope).verdict
    if len(orjson.dumps(verdict)) + len(b'{"verdict":,"record":null}') > room:
        codes = dict.fromkeys(reason["code"] for reason in verdict["reasons"])
        verdict |= {"reasons": [{"code": code, "message": ""} for code in codes], "gates": {}, "judge": None}
    return orjson.dumps({"verdict": verdict, "record": None})


def one_line(json: bytes) -> bytes:
    """Valid JSON holds a line break only between values, where a space means the same."""
    # Asked for bytes and not a number, `in` first fails to read them as one, which costs more than the search.
    return json.replace(b"\n", b" ").replace(b"\r", b" ") if _LINE_FEED in json or _RETURN in json else json


def check_version(found: object, known: int, what: str, oldest: int | None = None) -> None:
    """Refuses every format version but `known`, or with `oldest`, every one outside `oldest` to `known`."""
    if found == known or (oldest is not None and found in range(oldest, known)):
        return
    if isinstance(found, int) and found > known:
        raise UserError(f"{what} has format version {found}, newer than this Assayline's {known}; upgrade it")
    raise UserError(f"{what} has format version {found}, and this Assayline reads {known}; upgrade it")
