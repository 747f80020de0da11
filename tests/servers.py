"""Real servers for the tests, and a bare client of WhisperLive's protocol."""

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
from whisper_live.server.embedded import embedded_server
from whisper_live.server.settings import ServerSettings


def thread_server(**settings):
    """A context manager that yields the URL of a server in this process, with whisper-tiny unless told otherwise."""
    defaults = {"port": 0, "model": "tiny", "max_lag": PATIENT_LAG_S}
    return embedded_server(settings=ServerSettings(**defaults | settings))
