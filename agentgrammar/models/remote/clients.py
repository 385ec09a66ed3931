"""The pooled HTTP client of each event loop.

A connection belongs to the loop that opened it, and every `run_sync` has a new loop. One client for
them all would fail on the second run with "Event loop is closed".
"""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import suppress
from typing import Final

import httpx

# A busy server may queue a request for minutes before its first token.
TIMEOUT: Final = httpx.Timeout(300, connect=10, pool=None)
# The server decides how many requests run at once, so none waits here for a connection.
_LIMITS: Final = httpx.Limits(max_connections=None, max_keepalive_connections=64)


class Clients:
    def __init__(self) -> None:
        self._tls = httpx.create_ssl_context()  # it reads files, so not on an event loop
        self._open: dict[asyncio.AbstractEventLoop, tuple[httpx.AsyncClient, object]] = {}
        self._closing: set[asyncio.Task[None]] = set()

    async def current(self) -> httpx.AsyncClient:
        loop = asyncio.get_running_loop()
        if loop not in self._open:
            client = httpx.AsyncClient(timeout=TIMEOUT, limits=_LIMITS, verify=self._tls)
            keeper = self._keep(loop, client)
            self._open[loop] = client, keeper
            await anext(keeper)
        return self._open[loop][0]

    def close(self) -> None:
        """Asks each loop to close its client."""
        for loop, (client, _) in list(self._open.items()):
            with suppress(RuntimeError):  # the loop was closed without being shut down
                loop.call_soon_threadsafe(self._start_closing, client)

    async def aclose(self) -> None:
        """Closes the running loop's client at once."""
        if entry := self._open.get(asyncio.get_running_loop()):
            await entry[0].aclose()

    def _start_closing(self, client: httpx.AsyncClient) -> None:
        if not client.is_closed:
            task = asyncio.create_task(client.aclose())
            self._closing.add(task)
            task.add_done_callback(self._closing.discard)

    async def _keep(
        self, loop: asyncio.AbstractEventLoop, client: httpx.AsyncClient
    ) -> AsyncGenerator[None, None]:
        """A loop closes its unfinished generators as it shuts down, and has no other such hook."""
        try:
            yield
        finally:
            del self._open[loop]
            await client.aclose()
