"""Real servers for the tests, and a bare client of WhisperLive's protocol."""

import math
import threading
from concurrent.futures import Future
from contextlib import contextmanager

from benchmarks.support import (  # noqa: F401 (Tests import these from here.)
    PATIENT_LAG_S,
    ROOT,
    Talk,
    free_port,
    hello,
    http_url,
    metric,
    process_server,
    send_audio,
    talk,
    until,
)
from whisper_live.server.listen import serve
from whisper_live.server.settings import ServerSettings


@contextmanager
def thread_server(**settings):
    """Yield the URL of a server in this process, with whisper-tiny unless told otherwise."""
    defaults = {"port": 0, "model": "tiny", "max_lag": math.inf}  # Nobody waits, and no throughput is measured.
    stop, url = threading.Event(), Future()

    def run():
        try:
            serve(ServerSettings(**defaults | settings), stop, url.set_result)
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
