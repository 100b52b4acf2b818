"""Posts incidents to the operator's URL, which often holds a token and so appears in no message."""

import os
from typing import Any
from urllib.parse import quote

import aiohttp

from assayline.schemas.config import Config
from assayline.schemas.errors import Unavailable, UserError


class Webhook:
    def __init__(self, config: Config) -> None:
        self._pipeline = config.name
        self._url = os.environ.get(config.webhook_env or "", "").strip()
        if not self._url.startswith(("http://", "https://")):
            raise UserError("the environment variable that webhook_env names must hold an http or https URL")

    async def post(self, incident: dict[str, Any]) -> None:
        # A crash between the answer and our note of it sends an incident again, under the same key.
        headers = {"Idempotency-Key": quote(f"{self._pipeline}:{incident['id']}")}
        body = {"version": 1, "pipeline": self._pipeline, "incident": incident}
        try:
            async with (
                aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(10)) as session,
                session.post(self._url, json=body, headers=headers, allow_redirects=False) as response,
            ):
                if response.status >= 300:
                    raise Unavailable(f"it answered with status {response.status}")
        except (aiohttp.ClientError, TimeoutError, ValueError) as error:
            raise Unavailable(f"it cannot be reached ({type(error).__name__})") from None
