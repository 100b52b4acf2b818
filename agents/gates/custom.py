"""A user's own gate, held to the same promises as ours."""

import asyncio
import errno
import inspect
import socket
from concurrent.futures import ThreadPoolExecutor
from types import TracebackType
from typing import Any, Self

import orjson

from assayline.agents.gates.base import Result
from assayline.schemas.base import import_object
from assayline.schemas.config import CustomGateConfig
from assayline.schemas.errors import BadRecord, UserError
from assayline.schemas.record import Record
from assayline.schemas.verdict import reason
from assayline.schemas.waits import Waits

_RETRY_SECONDS = 1.0
_MAX_CAUSES = 10
_OUTAGES = (ConnectionError, TimeoutError, socket.gaierror)
_OUTAGE_CODES = (errno.ENETDOWN, errno.ENETUNREACH, errno.EHOSTUNREACH, errno.EMFILE, errno.ENOMEM, errno.ENOSPC)


def _is_outage(error: BaseException | None) -> bool:
    """Whether what the gate depends on is down, which is no fault of the record. HTTP clients wrap the cause.

    Not every `OSError` is: a missing file or a broken image would hold up the stream for ever.
    """
    for _ in range(_MAX_CAUSES):
        if isinstance(error, _OUTAGES) or (isinstance(error, OSError) and error.errno in _OUTAGE_CODES):
            return True
        error = error and (error.__cause__ or error.__context__)
    return False


class Custom:
    def __init__(self, config: CustomGateConfig, waits: Waits) -> None:
        self._name = config.name
        self._waits = waits
        make = import_object(config.use)
        try:
            self._gate = make(**config.options)
            self._is_async = inspect.iscoroutinefunction(self._gate.check)
        except Exception as error:
            raise UserError(f"cannot make the gate {config.name} from {config.use}: {error}") from error
        self._thread = ThreadPoolExecutor(1, config.name)  # One, so that a plain gate need not be safe for threads.

    async def __aenter__(self) -> Self:
        if hasattr(self._gate, "__aenter__"):
            await self._gate.__aenter__()
        return self

    async def __aexit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        self._thread.shutdown(wait=False, cancel_futures=True)
        if hasattr(self._gate, "__aexit__"):
            await self._gate.__aexit__(kind, error, trace)

    async def check(self, record: Record) -> Result:
        while True:
            try:
                result = await self._ask(record)
            except (BadRecord, UserError):
                raise
            except Exception as error:
                if _is_outage(error):
                    self._waits.begin(f"the gate {self._name}", repr(error))
                    await asyncio.sleep(_RETRY_SECONDS)
                    continue
                message = f"the gate raised {type(error).__name__}: {error}"[:1000]
                result = Result([reason("error", message.encode(errors="backslashreplace").decode())])
            self._waits.end(f"the gate {self._name}")
            return self._checked(result)

    async def _ask(self, record: Record) -> Any:
        if self._is_async:
            return await self._gate.check(record)
        return await asyncio.get_running_loop().run_in_executor(self._thread, self._gate.check, record)

    def _checked(self, result: Any) -> Result:
        try:
            reasons, measured = orjson.loads(
                orjson.dumps([result.reasons, dict(result.measured)], option=orjson.OPT_SERIALIZE_NUMPY)
            )
            for one in reasons:
                one["code"] = f"{self._name}.{one['code'].removeprefix(f'{self._name}.')}"
                one["message"] = str(one["message"])
        except (AttributeError, KeyError, TypeError, ValueError) as error:
            raise UserError(f"the gate {self._name} must return a Result of reasons and JSON values: {error}") from None
        return Result(reasons, measured)
