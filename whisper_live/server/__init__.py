"""The server. `TranscriptionServer` starts it from Python."""

from whisper_live.server.compat import TranscriptionServer

__all__ = ["TranscriptionServer"]
