"""The Batch API's own calls: files and batches. All but `create` are harmless to repeat, and wait out an outage."""

import asyncio
import io
import logging
import os
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from typing import IO, NamedTuple, TypeVar
from urllib.parse import quote

import aiohttp
import orjson
from pydantic import BaseModel, JsonValue, ValidationError

from assayline.agents import blame
from assayline.agents.blame import Failure, FailureKind
from assayline.agents.llm.connection import Connection, HttpAnswer
from assayline.agents.llm.failures import seconds_in
from assayline.schemas.dumping import tight_json
from assayline.schemas.errors import UserError
from assayline.schemas.verdict import Json
from assayline.schemas.waits import Waits

log = logging.getLogger(__name__)
Message = TypeVar("Message", bound=BaseModel)

_URL = "/v1/chat/completions"
_NAME = "assayline"
"""The key of our name for a batch, in its metadata."""
_TRANSFER_SECONDS = 3600
_LARGEST_RESULTS = 2 * 2**30
_LONGEST_DELAY = 60.0
_CLOCK_ERROR = 86400
_NO_SUCH_PATH = (404, 405, 501)


class Declined(UserError):
    """The endpoint has said that it did not do what was asked."""


class QueueFull(Exception):
    """The account may have no more tokens in batches until some have ended."""


class BatchFault(BaseModel):
    """Why a batch, or one of its lines, was not run."""

    code: str | int | None = None
    message: str | None = None
    param: str | None = None
    line: int | None = None

    @property
    def queue_is_full(self) -> bool:
        return self.code == "token_limit_exceeded" or "enqueued token" in (self.message or "").lower()


class _Faults(BaseModel):
    data: list[BatchFault] | None = None


class _Counts(BaseModel):
    completed: int = 0
    failed: int = 0


class _Listed(BaseModel):
    id: str
    created_at: int = 0
    filename: str = ""
    metadata: dict[str, JsonValue] | None = None


class _Page(BaseModel):
    data: list[_Listed]
    has_more: bool = False


class RemoteBatch(BaseModel):
    """A batch as the endpoint describes it."""

    id: str
    status: str
    input_file_id: str
    output_file_id: str | None = None
    error_file_id: str | None = None
    errors: _Faults | None = None
    request_counts: _Counts | None = None

    @property
    def ended(self) -> bool:
        return self.status in ("completed", "expired", "cancelled", "failed")

    @property
    def faults(self) -> list[BatchFault]:
        return (self.errors and self.errors.data) or []


class _Response(BaseModel):
    status_code: int
    body: JsonValue = None


class _ResultLine(BaseModel):
    custom_id: str
    response: _Response | None = None
    error: BatchFault | None = None


class LineResult(NamedTuple):
    """What a live call would have been answered with."""

    status: int
    body: str

    @classmethod
    def of(cls, fault: BatchFault, status: int) -> "LineResult":
        return cls(status, orjson.dumps({"error": fault.model_dump()}).decode())


def request_line(custom_id: str, request: Json) -> bytes:
    line = {"custom_id": custom_id, "method": "POST", "url": _URL, "body": request}
    return tight_json(line, option=orjson.OPT_APPEND_NEWLINE)


class BatchApi:
    """Raises `UserError` for what the user must fix."""

    def __init__(self, connection: Connection, waits: Waits, where: str) -> None:
        self._connection = connection
        self._waits = waits
        self._what = f"the Batch API of {where}"
        self._exists = False

    async def check(self) -> None:
        """Before any record is uploaded."""
        if self._exists:
            return
        answer = await self._insist(lambda: self._connection.request("GET", "/batches", query={"limit": "1"}))
        if answer.status in _NO_SUCH_PATH:
            raise UserError(f"it has no Batch API (HTTP {answer.status}); remove `batch: true`, or check base_url")
        self._read(answer, _Page, "list batches")
        self._exists = True

    async def upload(self, name: str, lines: IO[bytes]) -> str:
        """The new file's id. A try whose answer is lost leaves a second file, which `delete_uploads` finds."""

        async def send() -> HttpAnswer:
            with os.fdopen(os.dup(lines.fileno()), "rb") as content:  # aiohttp closes what it has sent.
                content.seek(0)
                form = aiohttp.FormData({"purpose": "batch"})
                form.add_field("file", content, filename=_file_name(name), content_type="application/jsonl")
                return await self._connection.request("POST", "/files", form, seconds=_TRANSFER_SECONDS)

        return self._read(await self._insist(send), _Listed, "take a file").id

    async def create(self, name: str, file_id: str) -> str:
        """One try, which gives the batch's id. After a `Failure` that is not `BUSY`, the batch may exist."""
        order = {"input_file_id": file_id, "endpoint": _URL, "completion_window": "24h", "metadata": {_NAME: name}}
        answer = await self._connection.request("POST", "/batches", orjson.dumps(order))
        if 400 <= answer.status < 500 and (fault := _fault_in(answer)).queue_is_full:
            raise QueueFull(self.words(fault))
        self._raise_if_passing(answer)
        return self._read(answer, RemoteBatch, "create a batch").id

    async def find(self, name: str, made_at: float) -> str | None:
        """The id of the batch that has our name for it."""
        async for listed in self._list("/batches", {"limit": "100"}, made_at):
            if (listed.metadata or {}).get(_NAME) == name:
                return listed.id
        return None

    async def retrieve(self, batch_id: str) -> RemoteBatch:
        answer = await self._insist(lambda: self._connection.request("GET", f"/batches/{quote(batch_id, safe='')}"))
        if answer.status == 404:
            raise UserError(
                f"it does not know the batch {batch_id}; use the key and base_url that submitted it, "
                "or set `batch: false` to pay for its records again"
            )
        return self._read(answer, RemoteBatch, f"describe the batch {batch_id}")

    async def results(self, file_id: str) -> Iterator[tuple[str, LineResult]] | None:
        """Each request that was run, by its `custom_id`. None if the file is gone."""
        path = f"/files/{quote(file_id, safe='')}/content"
        for tries in range(4):  # A file that has just been made may be missing for a moment.
            await asyncio.sleep(blame.FIRST_DELAY * tries**2)
            answer = await self._insist(
                lambda: self._connection.request("GET", path, limit=_LARGEST_RESULTS, seconds=_TRANSFER_SECONDS)
            )
            if answer.status == 200:
                return self._results_in(answer.body, file_id)
            if answer.status != 404:
                raise self._refusal(answer, f"give the results in {file_id}")
        return None

    async def delete(self, file_id: str) -> None:
        answer = await self._insist(lambda: self._connection.request("DELETE", f"/files/{quote(file_id, safe='')}"))
        if answer.status >= 300 and answer.status != 404:
            log.warning("%s; it holds records, so delete it yourself", self._refusal(answer, f"delete {file_id}"))

    async def delete_uploads(self, name: str, made_at: float) -> None:
        """Goes by the file's name, since a crash may have lost its id."""
        try:
            uploads = [file async for file in self._list("/files", {"purpose": "batch"}, made_at)]
        except UserError as error:
            log.warning("%s; delete %s yourself if it is there", error, _file_name(name))
            return
        for file in uploads:
            if file.filename == _file_name(name):
                await self.delete(file.id)

    def words(self, fault: BatchFault) -> str:
        return " ".join(self._connection.redact(str(fault.message or fault.code or "no reason given")).split())[:300]

    def _results_in(self, content: bytes, file_id: str) -> Iterator[tuple[str, LineResult]]:
        for text in filter(bytes.strip, io.BytesIO(content)):
            try:
                line = _ResultLine.model_validate_json(text)
            except ValidationError:
                raise UserError(f"its file {file_id} holds a line that is no result of a batch") from None
            if line.response:
                result = LineResult(line.response.status_code, orjson.dumps(line.response.body).decode())
            elif line.error and line.error.code not in ("batch_expired", "batch_cancelled"):
                result = LineResult.of(line.error, 500)
            else:
                continue
            if result.status != 200:  # An error may quote the key.
                result = result._replace(body=self._connection.redact(result.body))
            yield line.custom_id, result

    async def _list(self, path: str, query: dict[str, str], since: float) -> AsyncIterator[_Listed]:
        """Newest first, back to a day before `since`."""
        while True:
            answer = await self._insist(lambda: self._connection.request("GET", path, query=query))
            page = self._read(answer, _Page, f"list {path[1:]}")
            for listed in page.data:
                yield listed
            if not page.has_more or not page.data or 0 < page.data[-1].created_at < since - _CLOCK_ERROR:
                return
            query["after"] = page.data[-1].id

    async def _insist(self, send: Callable[[], Awaitable[HttpAnswer]]) -> HttpAnswer:
        delay = blame.FIRST_DELAY
        while True:
            try:
                answer = await send()
                self._raise_if_passing(answer)
            except Failure as failure:
                self._waits.begin(self._what, str(failure))
                await asyncio.sleep(max(delay, failure.retry_after))
                delay = min(2 * delay, _LONGEST_DELAY)
            else:
                self._waits.end(self._what)
                return answer

    def _raise_if_passing(self, answer: HttpAnswer) -> None:
        status = answer.status
        if status in (408, 409, 429) or (status >= 500 and status not in _NO_SUCH_PATH):
            fault = _fault_in(answer)
            if fault.code != "insufficient_quota":
                kind = FailureKind.BUSY if status == 429 else FailureKind.BROKEN
                raise Failure(kind, f"HTTP {status}: {self.words(fault)}", seconds_in(answer.retry_after))

    def _read(self, answer: HttpAnswer, shape: type[Message], doing: str) -> Message:
        if answer.status >= 300:
            raise self._refusal(answer, doing)
        try:
            return shape.model_validate_json(answer.body)
        except ValidationError:
            raise UserError(f"asked to {doing}, it does not answer as the Batch API does; check base_url") from None

    def _refusal(self, answer: HttpAnswer, doing: str) -> Declined:
        if answer.status == 401:  # Servers quote part of the key in this message.
            return Declined(f"the key was refused (HTTP 401) when asked to {doing}; {self._connection.key_advice}")
        return Declined(f"it refuses to {doing} (HTTP {answer.status}: {self.words(_fault_in(answer))})")


class _Refusal(BaseModel):
    error: BatchFault


def _fault_in(answer: HttpAnswer) -> BatchFault:
    try:
        return _Refusal.model_validate_json(answer.body).error
    except ValidationError:
        return BatchFault()


def _file_name(name: str) -> str:
    return f"assayline-{name}.jsonl"
