"""One session, which reports through attributes and callbacks."""

import logging
import threading
import time
from collections.abc import Callable
from contextlib import closing, nullcontext, suppress
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from whisper_live.client.blocking import Transcriber
from whisper_live.client.connection import UnreachableError
from whisper_live.client.display import Display
from whisper_live.client.events import Event, Final, Language, Notice, Partial, Ready, Reconnecting, ServerError
from whisper_live.client.options import RETRY_SECONDS, Options, api_key_from_environment
from whisper_live.errors import OptionError
from whisper_live.protocols.transcripts import Segment, printable, render

Fields: TypeAlias = dict[str, Any]
"""A segment as it is on the wire."""
TextCallback: TypeAlias = Callable[[str, list[Fields]], object]

_log = logging.getLogger("whisper_live.client")


def server_url(host: str | None, port: int | str | None, use_wss: bool) -> str:
    if not host or not port:
        raise OptionError("a client needs a host and a port")
    bare_ipv6 = host.count(":") > 1 and not host.startswith("[")
    return f"{'wss' if use_wss else 'ws'}://{f'[{host}]' if bare_ipv6 else host}:{port}"


def as_fields(segment: Segment, completed: bool) -> Fields:
    def times(start: float, end: float) -> Fields:
        return {"start": f"{start:.3f}", "end": f"{end:.3f}"}

    words = [
        {"word": word.text, **times(word.start, word.end), "probability": word.probability} for word in segment.words
    ]
    fields = {**times(segment.start, segment.end), "text": segment.text, "completed": completed}
    return fields | ({"words": words} if words else {})


def log_warning(message: str) -> None:
    _log.warning("%s", printable(message))


def call_back(callback: Callable[..., object] | None, *arguments: object) -> None:
    """A fault in the user's function is logged, and costs no text."""
    try:
        if callback:
            callback(*arguments)
    except Exception:
        _log.exception("a callback failed")


class Client:
    """Connects when it is made, or raises ServerError. Give it to a TranscriptionTeeClient, or send to it yourself."""

    END_OF_AUDIO = "END_OF_AUDIO"

    def __init__(
        self,
        host: str | None = None,
        port: int | str | None = None,
        lang: str | None = None,
        translate: bool = False,
        model: str = "small",
        srt_file_path: str = "output.srt",
        use_vad: bool = True,
        use_wss: bool = False,
        log_transcription: bool = True,
        send_last_n_segments: int = 10,
        no_speech_thresh: float = 0.45,
        clip_audio: bool = False,
        same_output_threshold: int = 10,
        transcription_callback: TextCallback | None = None,
        enable_translation: bool = False,
        target_language: str = "fr",
        translation_callback: TextCallback | None = None,
        translation_srt_file_path: str = "output_translated.srt",
        enable_timestamps: bool = False,
        display_segments: int = 4,
        hotwords: str | None = None,
        enable_diarization: bool = False,
        max_speakers: int = 10,
        known_speakers: list[Any] | None = None,
        word_timestamps: bool = False,
        max_retries: int = 0,
        retry_delay: float = 5,
        initial_prompt: str | None = None,
        vad_parameters: dict[str, Any] | None = None,
    ) -> None:
        self.srt_file_path = srt_file_path
        self.transcription_callback = transcription_callback
        self.language = lang
        self._url = server_url(host, port, use_wss)
        self._options = Options(
            language=lang,
            translate=translate,
            model=model,
            prompt=initial_prompt,
            hotwords=hotwords,
            word_timestamps=word_timestamps,
            extra={
                "use_vad": use_vad,
                "vad_parameters": vad_parameters,
                "no_speech_thresh": no_speech_thresh,
                "enable_translation": enable_translation,
                "target_language": target_language,
                "enable_diarization": enable_diarization,
            },
        )
        self._last_n = send_last_n_segments or 0
        self._retries, self._retry_delay_seconds = max_retries, retry_delay
        self._display = Display(enable_timestamps)
        self._prints = log_transcription and not transcription_callback
        self.connect()

    def connect(self) -> None:
        """Start a session, with an empty transcript."""
        self.transcript: list[Fields] = []
        self.segments: list[Segment] = []
        self.last_segment: Fields | None = None
        self.recording = self.waiting = self.finished = False
        self.error: ServerError | None = None
        retry_seconds = max(RETRY_SECONDS, self._retries * self._retry_delay_seconds)
        for retries_left in reversed(range(max(self._retries, 0) + 1)):
            self._transcriber = Transcriber(
                self._url, self._options, api_key=api_key_from_environment(), retry_seconds=retry_seconds
            )
            try:
                self._transcriber.__enter__()
                break
            except UnreachableError:
                if not retries_left:
                    raise
                time.sleep(self._retry_delay_seconds)
        self._note(next(iter(self._transcriber)))
        self._reader = threading.Thread(target=self._read, name="whisper-live events", daemon=True)
        self._reader.start()

    @property
    def server_error(self) -> bool:
        return self.error is not None

    def send_packet_to_server(self, message: bytes | str) -> None:
        """Float32 samples at 16 kHz, or the end marker. After a failure this does nothing: see `server_error`."""
        with suppress(ServerError):
            if isinstance(message, str) or message == self.END_OF_AUDIO.encode():
                self._transcriber.end()
            else:
                self._transcriber.send(np.frombuffer(message, "<f4"))

    def wait_before_disconnect(self) -> None:
        """End the audio, and wait for the last of its text."""
        self.send_packet_to_server(self.END_OF_AUDIO)
        if threading.current_thread() is not self._reader:
            self._reader.join()

    def close_websocket(self) -> None:
        try:
            self.wait_before_disconnect()
        except KeyboardInterrupt:
            self._transcriber.close()
            raise

    def write_srt_file(self, output_path: str = "output.srt") -> None:
        Path(output_path).write_text(render(self.segments, "srt"), encoding="utf-8")

    def _read(self) -> None:
        try:
            with closing(self._transcriber), self._display if self._prints else nullcontext():
                for event in self._transcriber:
                    self._note(event)
        except ServerError as error:
            self.error = error
        finally:
            self.recording, self.finished = False, True

    def _note(self, event: Event) -> None:
        if self._prints:
            self._display.show(event)
        self.waiting = isinstance(event, Reconnecting) and not self.recording
        match event:
            case Ready():
                self.recording = True
            case Language(code):
                self.language = code
            case Notice(message) | Reconnecting(message) if not self._prints:
                log_warning(message)
            case Final(segment):
                self.segments.append(segment)
                self.transcript.append(as_fields(segment, True))
                self._tell([])
            case Partial(segment) if segment.text:
                self.last_segment = as_fields(segment, False)
                self._tell([self.last_segment])

    def _tell(self, partial: list[Fields]) -> None:
        recent = self.transcript[-self._last_n :] + partial
        call_back(self.transcription_callback, "".join(each["text"] for each in recent).strip(), recent)
