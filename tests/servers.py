"""Real servers for the tests, and a bare client of WhisperLive's protocol."""

import math
from functools import partial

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
from whisper_live.server.local import in_thread
from whisper_live.server.settings import ServerSettings


def thread_server(**settings):
    """Yield the URL of a server in this process, with whisper-tiny unless told otherwise."""
    defaults = {"port": 0, "model": "tiny", "max_lag": math.inf}  # Nobody waits, and no throughput is measured.
    return in_thread(partial(serve, ServerSettings(**defaults | settings)))
