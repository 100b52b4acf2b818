"""The labelling page's HTTP server."""

import asyncio
import secrets
import socket
from collections.abc import Callable
from functools import cache
from importlib import resources

import jinja2
from aiohttp import web
from markupsafe import Markup
from pydantic import BaseModel, Field, ValidationError

from assayline.console.labelling.desk import Desk, ItemStep
from assayline.console.listening import only_hosts, only_with, url_of
from assayline.ledger.labels.importing import MAX_NOTE, name_of
from assayline.ledger.labels.marks import PageAction
from assayline.schemas.errors import UserError

_OWN, _SHARED = (resources.files(f"assayline.console.{part}") / "assets" for part in ("labelling", "dashboard"))
_STYLE = "".join(file.read_text("utf-8") for file in (_SHARED / "page.css", _SHARED / "reading.css", _OWN / "desk.css"))
_SCRIPT = (_OWN / "desk.js").read_text("utf-8")
_templates = jinja2.Environment(
    loader=jinja2.FunctionLoader(
        lambda name: ((_SHARED if name == "reading.html" else _OWN) / name).read_text("utf-8")
    ),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
)
_FOLLOW_SECONDS = 1
_Say = Callable[[str], None]


class _Asking(BaseModel):
    """A request for a person's place, after saving what they `said` of an item, if anything."""

    name: str = Field(pattern=r"\S")
    said: PageAction | None = None
    item: str = ""
    step: int = 0
    note: str = Field("", max_length=MAX_NOTE)


def _reply(desk: Desk, asking: _Asking) -> dict[str, object]:
    name, seen = name_of(asking.name), ItemStep(asking.item, asking.step)
    saved = asking.said and seen.item in desk.cards and desk.save(name, seen, asking.said, asking.note.strip())
    place = desk.place(name)
    card = desk.cards[place.next.item] if place.next else None
    html = _templates.get_template("card.html").render(card=card, afterwards=desk.afterwards)
    steps = {"next": place.next and place.next._asdict(), "last": place.last and place.last._asdict()}
    return place._asdict() | steps | {"saved": bool(saved), "html": html}


def _application(desk: Desk, token: str, answered: asyncio.Event) -> web.Application:
    async def page(request: web.Request) -> web.Response:
        request["nonce"] = nonce = secrets.token_urlsafe()
        html = _templates.get_template("desk.html").render(
            nonce=nonce, style=Markup(_STYLE), script=Markup(_SCRIPT), max_note=MAX_NOTE
        )
        return web.Response(text=html, content_type="text/html")

    async def ask(request: web.Request) -> web.Response:
        try:
            asking = _Asking.model_validate_json(await request.read())
        except ValidationError as error:
            problem = error.errors()[0]
            raise web.HTTPBadRequest(text=" ".join([*map(str, problem["loc"]), problem["msg"]])) from None
        try:
            return web.json_response(await asyncio.to_thread(_reply, desk, asking))
        except UserError as error:
            raise web.HTTPServiceUnavailable(text=str(error)) from None
        finally:
            answered.set()

    async def add_headers(request: web.Request, response: web.StreamResponse) -> None:
        own = f"'nonce-{request['nonce']}'" if "nonce" in request else "'none'"
        response.headers.update(
            {
                "Content-Security-Policy": f"default-src 'none'; style-src {own}; script-src {own}; "
                "connect-src 'self'; img-src data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
                "X-Content-Type-Options": "nosniff",
                "Referrer-Policy": "no-referrer",
                "Cross-Origin-Resource-Policy": "same-origin",
                "Cross-Origin-Opener-Policy": "same-origin",
                "Cache-Control": "no-store",
            }
        )

    app = web.Application(middlewares=[only_hosts({"localhost"}, "Open it at 127.0.0.1."), only_with(token)])
    app.on_response_prepare.append(add_headers)
    app.router.add_get("/", page)
    app.router.add_post("/", ask)
    return app


async def _follow_up(desk: Desk, say: _Say) -> bool:
    try:
        return await asyncio.to_thread(desk.follow_up)
    except Exception as error:  # The answers are saved, so labelling can go on while this is tried again.
        say(f"The answers are saved, but their records have not moved yet: {error}")
        return False


async def serve(desk: Desk, listener: socket.socket, say: _Say) -> None:
    """Until cancelled, unless there is nothing to label."""
    say = cache(say)  # A failure that repeats is told once.
    for line in desk.notes:
        say(line)
    token, answered = secrets.token_urlsafe(24), asyncio.Event()
    runner = web.AppRunner(_application(desk, token, answered), access_log=None, shutdown_timeout=5)
    await runner.setup()
    try:
        if not (left := await asyncio.to_thread(desk.left)):
            say("Nothing is left to label. Draw more with --finding, --calibrate or --settle, and -n.")
            return
        await web.SockSite(runner, listener).start()
        say(f"{left:,} to label. Each answer is saved at once; Ctrl-C stops.")
        say(f"The labelling page is at {url_of(listener)}?token={token}")
        while True:
            answered.clear()
            if await _follow_up(desk, say):
                await answered.wait()
            await asyncio.sleep(_FOLLOW_SECONDS)
    except asyncio.CancelledError:
        say(f"Stopped. Run the same command to go on with what is left. {desk.afterwards}")
        raise
    finally:
        await runner.cleanup()
        if not await _follow_up(desk, say):
            say("Some records have yet to move. Run the same command again to move them.")
