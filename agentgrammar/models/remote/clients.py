"""The pooled HTTP client of each event loop.

A connection belongs to the loop that opened it, and every `run_sync` has a new loop. One that
outlived its loop would fail the next run with "Event loop is closed". So as a loop shuts down, it
closes the client that was made for it or, of a caller's client, the sockets that we used.

A forked child makes its own clients. It leaves its parent's alone, since the two share the sockets.
"""

import asyncio
import os
from collections.abc import AsyncGenerator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Final
from weakref import WeakSet

import httpx

from agentgrammar.errors import UserError

# A busy server may queue a request for minutes before its first token.
_TIMEOUT: Final = httpx.Timeout(300, connect=10, pool=None)
# The server decides how many requests run at once, so none waits here for a connection.
_LIMITS: Final = httpx.Limits(max_connections=None, max_keepalive_connections=64)


@dataclass(slots=True)
class _Pool:
    client: httpx.AsyncClient
    sockets: WeakSet[Any] = field(default_factory=WeakSet)
    keeper: object = None


class Clients:
    """With a `given` client, every loop uses that, and it stays open."""

    def __init__(self, given: httpx.AsyncClient | None) -> None:
        self._given = given
        # Making a context reads files, so it is done once, and not on an event loop.
        self._tls = True if given else httpx.create_ssl_context()
        self._pools: dict[asyncio.AbstractEventLoop, _Pool] = {}
        self._process = os.getpid()
        self._inherited: list[_Pool] = []  # kept, since freeing a pool would close it
        self._closing: set[asyncio.Task[None]] = set()

    async def current(self) -> httpx.AsyncClient:
        self._notice_fork()
        if self._given and self._inherited:
            raise UserError(
                "this process was forked while http_client= had connections, which are still its "
                "parent's; make the client and the model after the fork"
            )
        loop = asyncio.get_running_loop()
        if loop not in self._pools:
            pool = self._pools[loop] = _Pool(
                self._given or httpx.AsyncClient(timeout=_TIMEOUT, limits=_LIMITS, verify=self._tls)
            )
            pool.keeper = keeper = self._keep(loop, pool)
            await anext(keeper)
        return self._pools[loop].client

    def note(self, response: httpx.Response) -> None:
        if self._given and (socket := response.extensions.get("network_stream")):
            self._pools[asyncio.get_running_loop()].sockets.add(socket)

    def close(self) -> None:
        """Asks each loop to close its client."""
        self._notice_fork()
        for loop, pool in [] if self._given else list(self._pools.items()):
            with suppress(RuntimeError):  # the loop was closed without being shut down
                loop.call_soon_threadsafe(self._start_closing, pool.client)

    async def aclose(self) -> None:
        """Closes the running loop's client at once."""
        self._notice_fork()
        if not self._given and (pool := self._pools.get(asyncio.get_running_loop())):
            await pool.client.aclose()

    def _notice_fork(self) -> None:
        if self._process != os.getpid():
            self._inherited += self._pools.values()
            self._process, self._pools = os.getpid(), {}

    def _start_closing(self, client: httpx.AsyncClient) -> None:
        if not client.is_closed:
            task = asyncio.create_task(client.aclose())
            self._closing.add(task)
            task.add_done_callback(self._closing.discard)

    async def _keep(
        self, loop: asyncio.AbstractEventLoop, pool: _Pool
    ) -> AsyncGenerator[None, None]:
        """A loop closes its unfinished generators as it shuts down, and has no other such hook."""
        try:
            yield
        finally:
            self._notice_fork()
            if self._pools.get(loop) is pool:
                del self._pools[loop]
                for closable in list(pool.sockets) if self._given else [pool.client]:
                    await closable.aclose()
