"""A session that its user feeds."""

import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Literal, Self

import numpy as np

from whisper_live.client.blocking import Transcriber
from whisper_live.client.events import Final, Notice, Partial, Ready, Reconnecting, ServerError
from whisper_live.client.feeding import Audio
from whisper_live.client.options import Options, api_key_from_environment
from whisper_live.client.whisperlive.client import Fields, TextCallback, as_fields, call_back, log_warning, server_url
from whisper_live.errors import OptionError


class StreamingTranscriptionClient:
    """Callbacks run on a thread of the client's, one at a time."""

    def __init__(
        self,
        host: str,
        port: int | str,
        *,
        lang: str | None = None,
        model: str = "small",
        use_vad: bool = True,
        use_wss: bool = False,
        send_last_n_segments: int = 10,
        no_speech_thresh: float = 0.45,
        clip_audio: bool = False,
        same_output_threshold: int = 10,
        enable_translation: bool = False,
        target_language: str = "fr",
        ready_timeout: float = 30.0,
        on_session_started: Callable[[], object] | None = None,
        on_partial_transcript: TextCallback | None = None,
        on_committed_transcript: TextCallback | None = None,
        on_translation: TextCallback | None = None,
        on_error: Callable[[Exception], object] | None = None,
        on_close: Callable[[], object] | None = None,
    ) -> None:
        extra = {
            "use_vad": use_vad,
            "no_speech_thresh": no_speech_thresh,
            "enable_translation": enable_translation,
            "target_language": target_language,
        }
        options = Options(language=lang, model=model, extra=extra)
        self._transcriber = Transcriber(server_url(host, port, use_wss), options, api_key=api_key_from_environment())
        self._ready_timeout_seconds = ready_timeout
        self._on_session_started, self._on_error, self._on_close = on_session_started, on_error, on_close
        self._on_partial, self._on_committed = on_partial_transcript, on_committed_transcript
        self._reader = threading.Thread(target=self._read, name="whisper-live events", daemon=True)
        self._answered = threading.Event()
        self._error: ServerError | None = None
        self._closed = False
        self.transcript: list[Fields] = []
        self.last_partial: Fields | None = None

    @property
    def last_segment(self) -> Fields | None:
        return self.last_partial

    def connect(self) -> Self:
        """Return once the server is ready. Raises ServerError, or TimeoutError after `ready_timeout`."""
        if self._reader.ident is None:
            self._reader.start()
        if not self._answered.wait(self._ready_timeout_seconds):
            self._closed = True
            self._transcriber.close()
            raise TimeoutError(f"the server was not ready in {self._ready_timeout_seconds:g} s")
        if self._error:
            raise self._error
        return self

    def __enter__(self) -> Self:
        return self.connect()

    def __exit__(self, *_: object) -> None:
        self.close()

    def send(self, audio_bytes: bytes, pcm_format: Literal["float32", "int16"] = "int16") -> None:
        if pcm_format not in ("float32", "int16"):
            raise OptionError(f"pcm_format is float32 or int16, not {pcm_format!r}")
        self.send_array(np.frombuffer(audio_bytes, "<f4") if pcm_format == "float32" else audio_bytes)

    def send_array(self, samples: Audio) -> None:
        if self._closed:
            raise RuntimeError("the client is closed")
        self.connect()
        self._transcriber.send(samples)

    def close(self, timeout: float = 15.0) -> None:
        """End the audio, and wait up to `timeout` seconds for the last of its text."""
        self._closed = True
        if self._reader.is_alive():
            with suppress(ServerError):
                self._transcriber.end()
            if threading.current_thread() is not self._reader:
                self._reader.join(timeout)
                self._transcriber.close()
                self._reader.join(timeout)

    def _read(self) -> None:
        try:
            with self._transcriber:
                for event in self._transcriber:
                    match event:
                        case Ready() if not self._answered.is_set():
                            self._answered.set()
                            call_back(self._on_session_started)
                        case Partial(segment) if segment.text:
                            self.last_partial = as_fields(segment, False)
                            call_back(self._on_partial, segment.text.strip(), [self.last_partial])
                        case Final(segment):
                            self.transcript.append(as_fields(segment, True))
                            call_back(self._on_committed, segment.text.strip(), self.transcript[-1:])
                        case Notice(message) | Reconnecting(message):
                            log_warning(message)
        except ServerError as error:
            self._error = error
            call_back(self._on_error or (lambda _: log_warning(str(self._error))), error)
        finally:
            self._answered.set()
            call_back(self._on_close)
