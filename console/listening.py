"""What our HTTP servers share: where they listen, and whom they answer."""

import errno
import ipaddress
import os
import re
import secrets
import socket
from collections.abc import Collection

from aiohttp import web
from aiohttp.typedefs import Handler, Middleware

from assayline.schemas.errors import UserError


def listen(host: str, port: int) -> socket.socket:
    try:
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno and error.errno > 0 else "no such address"
        option = "--port" if error.errno in (errno.EADDRINUSE, errno.EACCES) else "--host"
        raise UserError(f"cannot listen on {host} port {port}: {cause}. Choose another {option}") from None


def url_of(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    return f"http://{f'[{host}]' if ':' in host else host}:{port}/"


def only_hosts(names: Collection[str], remedy: str = "Start it with --allow-host NAME.") -> Middleware:
    """Another site can point its own name at this server, and so have its visitors' browsers read it."""

    @web.middleware
    async def guard(request: web.Request, handler: Handler) -> web.StreamResponse:
        if (name := name_in(request.host)) in names or _is_own_address(name, request):
            return await handler(request)
        raise web.HTTPForbidden(text=f"This server does not answer to that name. {remedy}\n")

    return guard


def only_with(token: str) -> Middleware:
    """For a server that writes: its own pages may ask, and so may a person who opens its address."""

    @web.middleware
    async def guard(request: web.Request, handler: Handler) -> web.StreamResponse:
        own = f"http://{request.host}"
        site = request.headers.get("Sec-Fetch-Site", "none")
        if site not in ("none", "same-origin") or request.headers.get("Origin", own) != own:
            raise web.HTTPForbidden(text="Requests from other sites are refused. Paste the address into a new tab.\n")
        if not secrets.compare_digest(request.query.get("token", "").encode(errors="replace"), token.encode()):
            raise web.HTTPForbidden(text="Open the address that the command printed last, with its token.\n")
        return await handler(request)

    return guard


def name_in(host: str) -> str:
    return re.sub(r":\d+$", "", host).strip("[]").lower()


def _is_own_address(name: str, request: web.Request) -> bool:
    try:
        return ipaddress.ip_address(name).is_loopback or name == request.get_extra_info("sockname", [None])[0]
    except ValueError:
        return False
