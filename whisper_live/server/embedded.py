"""A server inside another program."""

import threading
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import contextmanager

from whisper_live.server.listen import serve
from whisper_live.server.settings import ServerSettings


@contextmanager
def embedded_server(model: str | None = None, settings: ServerSettings | None = None) -> Iterator[str]:
    """Run a server in a thread, by default on a free loopback port, and yield its URL once it is ready."""
    stop = threading.Event()
    url: Future[str] = Future()

    def run() -> None:
        try:
            serve(settings or ServerSettings(port=0, model=model, drain_s=1), stop, url.set_result)
        except BaseException as error:
            if url.done():
                raise
            url.set_exception(error)

    thread = threading.Thread(target=run, name="server", daemon=True)
    thread.start()
    try:
        yield url.result()
    finally:
        stop.set()
        if url.done():
            thread.join()
