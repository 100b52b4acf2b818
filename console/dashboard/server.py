"""The HTTP server. It only reads."""

import asyncio
import gzip
import ipaddress
import socket
from collections.abc import AsyncIterator, Callable, Collection
from contextlib import asynccontextmanager
from functools import lru_cache, partial
from typing import Generic, NamedTuple, TypeVar

import orjson
import xxhash
from aiohttp import web

from assayline.console.actions.results import Results
from assayline.console.dashboard import metrics, page
from assayline.console.dashboard.choice import Viewing
from assayline.console.dashboard.health import health
from assayline.console.dashboard.lookup import Found, Lookup
from assayline.console.dashboard.watch import LEDGER, View, Watch
from assayline.console.listening import name_in, only_hosts
from assayline.ledger.report.shape import LedgerReport

_HEADERS = {
    "Content-Security-Policy": f"{page.POLICY}; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Cache-Control": "no-cache",
    "Vary": "Accept-Encoding",
}
_CHOICES = 32
"""How many different addresses of the page are kept ready."""
_State = TypeVar("_State")


class _Body(NamedTuple):
    plain: bytes
    packed: bytes
    tag: str


class _Resource(Generic[_State]):
    """Made once for each state of its source, and only when it is asked for, however many ask."""

    def __init__(self, make: Callable[[_State], bytes], content_type: str) -> None:
        self._make = make
        self._content_type = content_type
        self._made: tuple[_State, _Body] | None = None
        self._lock = asyncio.Lock()

    async def get(self, request: web.Request, source: Callable[[], _State]) -> web.Response:
        before = self._made
        async with self._lock:
            state = source()
            # A request that waited while a body was being made takes that body, even if the state has changed since.
            if self._made is None or (self._made is before and self._made[0] != state):
                self._made = state, await asyncio.to_thread(self._body, state)
            body = self._made[1]
        headers = {"Content-Type": self._content_type, "ETag": body.tag}
        if request.headers.get("If-None-Match") == body.tag:
            return web.Response(status=304, headers=headers)
        if "gzip" in request.headers.get("Accept-Encoding", ""):
            return web.Response(body=body.packed, headers=headers | {"Content-Encoding": "gzip"})
        return web.Response(body=body.plain, headers=headers)

    def _body(self, state: _State) -> _Body:
        plain = self._make(state)
        return _Body(plain, gzip.compress(plain, 1), f'W/"{xxhash.xxh3_64_hexdigest(plain)}"')


@asynccontextmanager
async def serving(
    results: Results, listener: socket.socket, names: Collection[str] = (), flags: str = ""
) -> AsyncIterator[Watch]:
    watch = await asyncio.to_thread(Watch, results)

    async def check(request: web.Request) -> web.Response:
        found = health(watch.view())
        return web.json_response(found._asdict(), status=503 if found.status == "broken" else 200)

    async def add_headers(request: web.Request, response: web.StreamResponse) -> None:
        response.headers.update(_HEADERS)

    ledger = _Resource[LedgerReport](orjson.dumps, "application/json")

    async def current_ledger(request: web.Request) -> web.Response:
        # The page says beside its figures that they are old. A program would take them for current.
        if why := watch.view().blind.get(LEDGER):
            return web.json_response({"error": f"cannot read the ledger: {why}"}, status=503)
        return await ledger.get(request, lambda: watch.view().ledger)

    lookup = Lookup(results)

    @lru_cache(_CHOICES)
    def page_of(choice: Viewing) -> _Resource[tuple[View, Found]]:
        return _Resource(
            lambda state: page.render(state[0], choice=choice, flags=flags, found=state[1]), "text/html; charset=utf-8"
        )

    async def chosen_page(request: web.Request) -> web.Response:
        choice = Viewing.of(request.query)
        found = await lookup.found(choice)
        return await page_of(choice).get(request, lambda: (watch.view(), found))

    guarded = names or ipaddress.ip_address(listener.getsockname()[0]).is_loopback
    app = web.Application(middlewares=[only_hosts({"localhost", *map(name_in, names)})] if guarded else [])
    app.on_response_prepare.append(add_headers)
    app.router.add_get("/", chosen_page)
    app.router.add_get("/api/ledger", current_ledger)
    app.router.add_get("/metrics", partial(_Resource(metrics.render, metrics.CONTENT_TYPE).get, source=watch.view))
    app.router.add_get("/healthz", check)
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=1)
    await runner.setup()
    try:
        async with watch.running():
            await web.SockSite(runner, listener).start()
            yield watch
    finally:
        await runner.cleanup()


async def serve(
    results: Results, listener: socket.socket, names: Collection[str], ready: Callable[[], None], flags: str = ""
) -> None:
    """Until cancelled."""
    async with serving(results, listener, names, flags):
        ready()
        await asyncio.Event().wait()
