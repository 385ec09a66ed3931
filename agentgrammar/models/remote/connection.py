"""HTTP to one server: retries, server-sent events, and every failure as a `ModelError`.

A request is repeated only until the server starts its reply, since after that tools may have run.
Errors are made by `failure`, which removes the API key, and are never chained to httpx's own, which
hold the request and its headers.
"""

import json
import logging
import random
import re
import time
from asyncio import run, sleep, timeout
from collections.abc import AsyncGenerator
from concurrent.futures import ThreadPoolExecutor
from contextlib import aclosing, suppress
from email.utils import parsedate_to_datetime
from typing import Any, Final

import httpx
from httpx_sse import EventSource
from pydantic import SecretStr

from agentgrammar.errors import ModelError, UserError
from agentgrammar.models.remote.clients import Clients

RETRIES: Final = 3
FIRST_PAUSE: Final = 0.5
"""In seconds. Each retry waits twice as long as the one before, less up to a quarter."""
LONGEST_PAUSE: Final = 60.0
"""A server that asks for a longer wait fails the run at once."""
QUESTION_TIMEOUT: Final = 10.0

_PASSING_STATUSES: Final = (408, 429, 500, 502, 503, 504)
# Not a read timeout: the server may still be at work, and the caller has said how long to wait.
_PASSING_ERRORS: Final = (httpx.NetworkError, httpx.ConnectTimeout, httpx.RemoteProtocolError)
_KEPT_BYTES: Final = 16_384
_QUOTED_CHARACTERS: Final = 500

_log: Final = logging.getLogger("agentgrammar")


class Unavailable(Exception):
    """The server can't answer now, but may later."""


class Connection:
    def __init__(
        self, server: str, base_url: str, api_key: str | None, client: httpx.AsyncClient | None
    ) -> None:
        if client is not None and not isinstance(client, httpx.AsyncClient):
            raise UserError(
                f"http_client must be an httpx.AsyncClient, not {type(client).__name__}"
            )
        self.base_url: Final = _checked_url(base_url)
        self._server = server
        self._key = _checked_key(api_key)
        self._clients = Clients(client)

    def get(self, path: str) -> Any:
        """The JSON at `path`. It blocks, and works whether or not this thread runs a loop."""
        with ThreadPoolExecutor(1, thread_name_prefix="agentgrammar-connect") as thread:
            return thread.submit(run, self._get(path)).result()

    async def ask(self, path: str, body: object = None) -> dict[str, Any]:
        """One try at a route that the server may lack. With no usable answer, the dict is empty."""
        client = await self._clients.current()
        if client.is_closed:
            raise Unavailable
        request = self._request(client, "GET" if body is None else "POST", path, json=body)
        try:
            async with timeout(QUESTION_TIMEOUT):
                response = await client.send(request)
        except _PASSING_ERRORS:
            pass
        except (httpx.HTTPError, TimeoutError):
            return {}
        else:
            self._clients.note(response)
            if response.status_code not in _PASSING_STATUSES:
                return (response.is_success and _parsed(response.text)) or {}
        raise Unavailable

    async def stream(self, path: str, body: bytes) -> AsyncGenerator[Any, None]:
        """The JSON of each event in the reply. Closing this closes the connection."""
        headers = {"Accept": "text/event-stream", "Content-Type": "application/json"}
        async with aclosing(await self._send("POST", path, headers, body)) as response:
            if "text/event-stream" not in response.headers.get("Content-Type", ""):
                raise self.failure("didn't reply with a stream", await _message_in(response))
            async with aclosing(self._chunks(response)) as chunks:
                kind = {"Content-Type": "text/event-stream"}
                source = EventSource(httpx.Response(200, headers=kind, content=chunks))
                async with aclosing(source.aiter_sse()) as events:
                    async for event in events:
                        if event.data and event.data != "[DONE]":
                            yield self._frame(event.data, is_error=event.event == "error")

    def failure(self, what: str, detail: object = "") -> ModelError:
        """`detail` came from outside, so it is quoted."""
        text = self._redacted(str(detail)).strip()[:_QUOTED_CHARACTERS]
        message = f"the {self._server} server at {self.base_url} {self._redacted(what)}"
        return ModelError(f"{message}: {text!r}" if text else message)

    def close(self) -> None:
        self._clients.close()

    async def aclose(self) -> None:
        await self._clients.aclose()

    def _redacted(self, text: str) -> str:
        if key := self._key.get_secret_value():
            for spelling in (json.dumps(key)[1:-1], repr(key)[1:-1], key):
                text = text.replace(spelling, "[API key]")
        return text

    async def _get(self, path: str) -> Any:
        async with aclosing(await self._send("GET", path, {})) as response:
            chunks = [chunk async for chunk in self._chunks(response)]
        return self._frame(b"".join(chunks).decode(errors="replace"))

    def _request(
        self, client: httpx.AsyncClient, method: str, path: str, **options: Any
    ) -> httpx.Request:
        request = client.build_request(method, self.base_url + path, **options)
        if self._key:
            request.headers["Authorization"] = f"Bearer {self._key.get_secret_value()}"
        return request

    async def _send(
        self, method: str, path: str, headers: dict[str, str], body: bytes | None = None
    ) -> httpx.Response:
        """A successful response whose body is unread."""
        client = await self._clients.current()
        request = self._request(client, method, path, headers=headers, content=body)
        retries = 0
        while True:
            if client.is_closed:
                raise self.failure("can't be reached, as the HTTP client has been closed")
            backoff = FIRST_PAUSE * 2**retries * random.uniform(0.75, 1)
            pause: float | None
            try:
                response = await client.send(request, stream=True)
            except httpx.HTTPError as error:
                failure = self._broken("didn't answer", error)
                pause = backoff if isinstance(error, _PASSING_ERRORS) else None
            else:
                self._clients.note(response)
                if response.is_success:
                    return response
                async with aclosing(response):
                    failure, pause = await self._refusal(response, backoff)
            if pause is None or retries >= RETRIES:
                raise ModelError(f"{failure} (tried {retries + 1} times)") if retries else failure
            _log.info("%s; trying again in %.1f s", failure, pause)
            await sleep(pause)
            retries += 1

    async def _refusal(
        self, response: httpx.Response, backoff: float
    ) -> tuple[ModelError, float | None]:
        """The error, and the pause before a retry if one is due."""
        status = response.status_code
        what, pause = f"answered with status {status}", None
        if status in (401, 403):
            what += ", so check api_key"
        elif status in _PASSING_STATUSES:
            asked = _retry_after(response.headers.get("Retry-After", ""))
            pause = backoff if asked is None else asked
            if pause > LONGEST_PAUSE:
                what, pause = f"{what} and asked for a wait of {pause:.0f} s", None
        return self.failure(what, await _message_in(response)), pause

    async def _chunks(self, response: httpx.Response) -> AsyncGenerator[bytes, None]:
        try:
            async for chunk in response.aiter_bytes():
                yield chunk
            return
        except httpx.HTTPError as error:
            failure = self._broken("broke off its reply", error)
        raise failure

    def _frame(self, data: str, *, is_error: bool = False) -> Any:
        frame = _parsed(data)
        if is_error or (frame and (frame.get("error") or frame.get("object") == "error")):
            raise self.failure("failed", _message(data))
        if frame is None:
            raise self.failure("sent something other than a JSON object", data)
        return frame

    def _broken(self, what: str, error: httpx.HTTPError) -> ModelError:
        what = "timed out" if isinstance(error, httpx.TimeoutException) else what
        return self.failure(f"{what} ({type(error).__name__})", error)


def _checked_url(base_url: str) -> str:
    """The errors don't quote it, as it may hold a password."""
    url = None
    with suppress(httpx.InvalidURL, TypeError):
        url = httpx.URL(base_url)
    if url is None or url.scheme not in ("http", "https") or not url.host:
        raise UserError("base_url must be an address such as 'http://localhost:8000'")
    if url.userinfo or url.query or url.fragment:
        raise UserError(
            "base_url can't hold a password or a query, which would show in logs; "
            "use api_key=, or set auth= or params= on an http_client="
        )
    return str(url).rstrip("/").removesuffix("/v1")


def _checked_key(api_key: str | None) -> SecretStr:
    """httpx would refuse a bad key with an error that quotes it."""
    key = "" if api_key is None else api_key
    if not isinstance(key, str) or not re.fullmatch("[ -~]*", key.strip()):
        raise UserError("api_key must be one line of printable ASCII")
    return SecretStr(key.strip())


def _retry_after(header: str) -> float | None:
    """In seconds. The header gives those, or a date."""
    if re.fullmatch(r"[0-9]+(\.[0-9]+)?", header):
        return float(header)
    try:
        return max(parsedate_to_datetime(header).timestamp() - time.time(), 0)
    except (ValueError, OverflowError):
        return None


async def _message_in(response: httpx.Response) -> str:
    body = b""
    chunks = response.aiter_bytes()
    with suppress(httpx.HTTPError):  # the status says enough
        while len(body) < _KEPT_BYTES and (chunk := await anext(chunks, b"")):
            body += chunk
    return _message(body.decode(errors="replace"))


def _message(body: str) -> str:
    """Servers put an error's message in `error`, in `error.message` or in `message`."""
    found: Any = _parsed(body) or body
    for key in ("error", "message"):
        if isinstance(found, dict):
            found = found.get(key) or found
    return str(found)


def _parsed(text: str) -> dict[str, Any] | None:
    try:
        value = json.loads(text)
    except (ValueError, RecursionError):
        return None
    return value if isinstance(value, dict) else None
