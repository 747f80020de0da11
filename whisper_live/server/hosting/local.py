"""The server inside another program, with no port: each client gets one end of a socket pair.

Local transcription thus runs the same code as a remote client does, and gives the same text.
"""

import asyncio
import socket
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import AbstractContextManager, contextmanager
from typing import TypeVar

import uvicorn
from uvicorn.protocols.websockets.websockets_sansio_impl import WebSocketsSansIOProtocol
from uvicorn.server import ServerState

from whisper_live.protocols.handshake import MAX_HANDSHAKE_BYTES
from whisper_live.runtime.process import POLL_S
from whisper_live.server.app import create_app
from whisper_live.server.service.service import Service
from whisper_live.server.settings import ServerSettings

_PING_INTERVAL_S = 5.0
"""Pings keep a client from timing out while a slow model works on its audio."""
_CLOSE_TIMEOUT_S = 5.0
"""How long closing waits for the connections' tasks to end."""

T = TypeVar("T")


def local_server(settings: ServerSettings) -> AbstractContextManager[Callable[[], socket.socket]]:
    """Load the model, and serve in a thread. Yield a function that returns a new connected socket, in any thread."""
    return in_thread(lambda stop, on_ready: asyncio.run(_serve(settings, stop, on_ready)))


@contextmanager
def in_thread(serve: Callable[[threading.Event, Callable[[T], None]], None]) -> Iterator[T]:
    """Run `serve(stop, on_ready)` in a thread. Yield what it gives to `on_ready`, or raise the error of its start."""
    started: Future[T] = Future()
    stop = threading.Event()

    def run() -> None:
        try:
            serve(stop, started.set_result)
        except BaseException as error:
            if started.done():
                raise
            started.set_exception(error)

    thread = threading.Thread(target=run, name="whisper-live server", daemon=True)
    thread.start()
    try:
        yield started.result()
    finally:
        stop.set()
        if started.done():  # After Ctrl-C during a download, do not wait for the download.
            thread.join()


async def _serve(
    settings: ServerSettings, stop: threading.Event, on_ready: Callable[[Callable[[], socket.socket]], None]
) -> None:
    loop, service, state = asyncio.get_running_loop(), Service(settings), ServerState()
    config = uvicorn.Config(
        create_app(service),
        log_config=None,
        ws_ping_interval=_PING_INTERVAL_S,
        ws_ping_timeout=None,
        ws_max_size=MAX_HANDSHAKE_BYTES,
    )

    def connect() -> socket.socket:
        client_end, server_end = socket.socketpair()
        accept = loop.connect_accepted_socket(lambda: WebSocketsSansIOProtocol(config, state, {}), server_end)
        asyncio.run_coroutine_threadsafe(accept, loop)
        return client_end

    try:
        await service.start()
        on_ready(connect)
        while not stop.is_set():  # A thread that waited for it would keep Python from exiting.
            await asyncio.sleep(POLL_S)
    finally:
        for connection in list(state.connections):
            connection.transport.abort()
        if state.tasks:
            await asyncio.wait(state.tasks, timeout=_CLOSE_TIMEOUT_S)
        await service.close()
