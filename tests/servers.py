"""Real servers for the tests, and a bare client of WhisperLive's protocol.

A server computes on one thread unless told otherwise. The other cores run other tests, so more would only cost time.
"""

import math
from functools import partial

from tests import harness
from tests.harness import (  # noqa: F401 (Tests import these from here.)
    PATIENT_LAG_S,
    ROOT,
    Talk,
    free_port,
    hello,
    http_url,
    metric,
    send_audio,
    talk,
    until,
)
from whisper_live.server.hosting.listen import serve
from whisper_live.server.hosting.local import in_thread
from whisper_live.server.settings import ServerSettings


def thread_server(api_key=None, **settings):
    """Yield the URL of a server in this process, with whisper-tiny unless told otherwise."""
    # With no limit on the lag, nobody waits and no throughput is measured.
    defaults = {"port": 0, "model": "tiny", "threads": 1, "max_lag": math.inf, "api_key": (api_key,) if api_key else ()}
    return in_thread(partial(serve, ServerSettings(**defaults | settings)))


def process_server(*flags, **options):
    return harness.process_server("--threads", "1", *flags, **options)
