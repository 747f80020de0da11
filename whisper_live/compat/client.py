"""WhisperLive's four client classes, built on Transcriber. Their arguments keep its names, order and defaults."""

import logging
import os
import threading
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import closing, nullcontext, suppress
from dataclasses import KW_ONLY, dataclass
from inspect import signature
from pathlib import Path
from typing import Any, Literal, Self, TypeAlias

import numpy as np

from whisper_live.audio import Samples
from whisper_live.audio.files import AudioFile
from whisper_live.client import Event, Final, Language, Notice, Partial, Ready, Reconnecting, ServerError, Translation
from whisper_live.client.connection import UnreachableError
from whisper_live.client.devices import Microphone, played
from whisper_live.client.display import Display
from whisper_live.client.options import (
    MAX_BUFFERED_SECONDS,
    RETRY_SECONDS,
    Options,
    api_key_from_environment,
    redaction_from_environment,
)
from whisper_live.client.outputs import OutputFile
from whisper_live.client.recording import recorded, rescue_audio
from whisper_live.client.sources import Audio, paced, read_with_reconnects
from whisper_live.client.transcriber import Transcriber
from whisper_live.errors import OptionError
from whisper_live.transcripts import Segment, full_text, printable, render

Fields: TypeAlias = dict[str, Any]
"""A segment as the protocol sends it."""
TextCallback: TypeAlias = Callable[[str, list[Fields]], object]

_HANDSHAKE_KEYS = (
    *("use_vad", "vad_parameters", "no_speech_thresh", "enable_translation", "target_language"),
    *("enable_diarization", "max_speakers", "known_speakers"),
)
"""The arguments that are sent as they are given, under their own names."""
_log = logging.getLogger("whisper_live.client")


class Terminated(KeyboardInterrupt):
    """SIGTERM or SIGHUP, as an exception. It ends a call as Ctrl-C does, but waits for no server that is gone."""


def _options(client: "Client | StreamingTranscriptionClient", **more: Any) -> Options:
    extra = {key: getattr(client, key) for key in _HANDSHAKE_KEYS if hasattr(client, key)}
    return Options(language=client.lang, model=client.model, redact=redaction_from_environment(), extra=extra, **more)


def _transcriber(client: "Client | StreamingTranscriptionClient", options: Options, **more: Any) -> Transcriber:
    if not (host := client.host) or not client.port:
        raise OptionError("a client needs a host and a port")
    bare_ipv6 = host.count(":") > 1 and not host.startswith("[")
    url = f"{'wss' if client.use_wss else 'ws'}://{f'[{host}]' if bare_ipv6 else host}:{client.port}"
    return Transcriber(url, options, api_key=api_key_from_environment(), **more)


def _as_fields(segment: Segment, completed: bool) -> Fields:
    def times(start: float, end: float) -> Fields:
        return {"start": f"{start:.3f}", "end": f"{end:.3f}"}

    speaker = {"speaker": segment.speaker} if segment.speaker else {}
    words = [
        {"word": word.text, **times(word.start, word.end), "probability": word.probability, **speaker}
        for word in segment.words
    ]
    fields = {**times(segment.start, segment.end), "text": segment.text, "completed": completed, **speaker}
    return fields | ({"words": words} if words else {})


def _as_translated_fields(segment: Segment) -> Fields:
    return _as_fields(segment, True) | {"target_language": segment.language}


def _log_warning(message: str) -> None:
    _log.warning("%s", printable(message))


def _call_back(callback: Callable[..., object] | None, *arguments: object) -> None:
    """Call the user's function, if there is one. Its exceptions are logged, so that the stream continues."""
    try:
        if callback:
            callback(*arguments)
    except Exception:
        _log.exception("a callback failed")


@dataclass(eq=False, repr=False)
class Client:
    """One session, which reports through attributes and callbacks. The constructor connects, or raises ServerError."""

    END_OF_AUDIO = "END_OF_AUDIO"

    host: str | None = None
    port: int | str | None = None
    lang: str | None = None
    translate: bool = False
    model: str = "small"
    srt_file_path: str = "output.srt"
    use_vad: bool = True
    use_wss: bool = False
    log_transcription: bool = True
    send_last_n_segments: int = 10
    no_speech_thresh: float = 0.45
    clip_audio: bool = False
    same_output_threshold: int = 10
    transcription_callback: TextCallback | None = None
    enable_translation: bool = False
    target_language: str = "fr"
    translation_callback: TextCallback | None = None
    translation_srt_file_path: str = "output_translated.srt"
    enable_timestamps: bool = False
    display_segments: int = 4
    hotwords: str | None = None
    enable_diarization: bool = False
    max_speakers: int = 10
    known_speakers: list[Any] | None = None
    word_timestamps: bool = False
    max_retries: int = 0
    retry_delay: float = 5
    initial_prompt: str | None = None
    vad_parameters: dict[str, Any] | None = None

    def __post_init__(self) -> None:
        self.language = self.lang
        self._options = _options(
            self,
            translate=self.translate,
            prompt=self.initial_prompt,
            hotwords=self.hotwords,
            word_timestamps=self.word_timestamps,
        )
        self._display = Display(self.enable_timestamps)
        self._prints = self.log_transcription and not self.transcription_callback
        self.connect()

    def connect(self) -> None:
        """Start a session, with an empty transcript."""
        self.transcript: list[Fields] = []
        self.segments: list[Segment] = []
        self.translated_transcript: list[Fields] = []
        self._translated_segments: list[Segment] = []
        self.last_segment: Fields | None = None
        self.recording = self.waiting = self.finished = self._in_outage = False
        self.error: ServerError | None = None
        self._files: dict[str, OutputFile] = {}
        asked_seconds = self.max_retries * self.retry_delay
        retry_seconds = asked_seconds if asked_seconds > MAX_BUFFERED_SECONDS else None
        for retries_left in reversed(range(max(self.max_retries, 0) + 1)):
            self._transcriber = _transcriber(self, self._options, retry_seconds=retry_seconds)
            try:
                self._transcriber.__enter__()
                break
            except UnreachableError:
                if not retries_left:
                    raise
                time.sleep(self.retry_delay)
        self._handle(next(iter(self._transcriber)))
        self._reader = threading.Thread(target=self._read, name="whisper-live events", daemon=True)
        self._reader.start()

    @property
    def server_error(self) -> bool:
        return self.error is not None

    def send_packet_to_server(self, message: bytes | str) -> None:
        """Send 16 kHz float32 samples, or the end marker. After a failure this does nothing: see `server_error`."""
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
        """Write the transcript. A translation goes to `translation_srt_file_path`. Earlier files are kept."""
        self._write(output_path, self.segments)
        if self._translated_segments:
            self._write(self.translation_srt_file_path, self._translated_segments)

    def _write(self, path: str, segments: list[Segment]) -> None:
        file = self._files.setdefault(path, OutputFile(Path(path), self._warn, bool(self._options.redact)))
        file.save(render(segments, "srt"))

    def _warn(self, message: str) -> None:
        (self._display.warn if self._prints else _log_warning)(message)

    def _read(self) -> None:
        try:
            with closing(self._transcriber), self._display if self._prints else nullcontext():
                for event in self._transcriber:
                    self._handle(event)
        except ServerError as error:
            self.error = error
        finally:
            self.recording, self.finished = False, True

    def _handle(self, event: Event) -> None:
        if self._prints:
            self._display.show(event)
        self._in_outage = isinstance(event, Reconnecting)
        self.waiting = self._in_outage and not self.recording
        match event:
            case Ready():
                self.recording = True
            case Language(code):
                self.language = code
            case Notice(message) | Reconnecting(message) if not self._prints:
                _log_warning(message)
            case Final(segment):
                self.segments.append(segment)
                self.transcript.append(_as_fields(segment, True))
                self._call_with_recent(self.transcription_callback, self.transcript)
            case Translation(segment):
                self._translated_segments.append(segment)
                self.translated_transcript.append(_as_translated_fields(segment))
                self._call_with_recent(self.translation_callback, self.translated_transcript)
            case Partial(segment) if segment.text:
                self.last_segment = _as_fields(segment, False)
                self._call_with_recent(self.transcription_callback, self.transcript, self.last_segment)

    def _call_with_recent(self, callback: TextCallback | None, finals: list[Fields], *partial: Fields) -> None:
        recent = [*finals[-(self.send_last_n_segments or 0) :], *partial]
        _call_back(callback, "".join(each["text"] for each in recent).strip(), recent)


@dataclass(eq=False, repr=False)
class TranscriptionTeeClient:
    """Sends one microphone, file or stream to several sessions."""

    clients: Sequence[Client]
    save_output_recording: bool = False
    output_recording_filename: str = "./output_recording.wav"
    mute_audio_playback: bool = False

    def __post_init__(self) -> None:
        if not self.clients:
            raise OptionError("at least one client is required")
        self.interrupted = False
        """Whether Ctrl-C ended the last call."""

    def __call__(
        self,
        audio: str | os.PathLike[str] | None = None,
        rtsp_url: str | None = None,
        hls_url: str | None = None,
        save_file: str | None = None,
    ) -> str | None:
        """Send the source, by default the microphone, until its end or Ctrl-C. Then write each client's SRT file."""
        sources = [source for source in (audio, rtsp_url, hls_url) if source is not None]
        if len(sources) > 1:
            raise OptionError("give only one of audio, rtsp_url and hls_url")
        for client in self.clients:
            if client.finished:
                client.connect()
        warn, began, is_live = Display().warn, False, True
        try:
            if sources:
                with AudioFile(sources[0]) as file:
                    began, chunks = True, read_with_reconnects(file, sources[0], RETRY_SECONDS, warn)
                    chunks, is_live = chunks if file.live else paced(chunks), file.live
                    if file.other_tracks_warning:
                        warn(file.other_tracks_warning)
                    self._send(chunks if audio is None or self.mute_audio_playback else played(chunks), save_file)
            else:
                with Microphone(warn=warn) as microphone:
                    began = True
                    if any(client._prints for client in self.clients):
                        Display().note(f"Listening to {microphone.name}. Ctrl-C stops.")
                    self._send(microphone, self.output_recording_filename if self.save_output_recording else None)
        finally:
            try:
                self.close_all_clients()
            finally:
                if began and is_live:
                    self._rescue_audio(warn)
                if began:
                    self.write_all_clients_srt()
        for client in self.clients:
            if client.error:
                raise client.error
        return None

    def multicast_packet(self, packet: bytes, unconditional: bool = False) -> None:
        for client in self.clients:
            client.send_packet_to_server(packet)

    def close_all_clients(self) -> None:
        self.multicast_packet(Client.END_OF_AUDIO.encode(), True)
        for client in self.clients:
            client.close_websocket()

    def write_all_clients_srt(self) -> None:
        for client in self.clients:
            if client.segments or not client.error:  # A failure with no text leaves an earlier file in its place.
                client.write_srt_file(client.srt_file_path)

    def _rescue_audio(self, warn: Callable[[str], None]) -> None:
        for client in self.clients:
            if client.error or client._in_outage:
                folder = Path(client.srt_file_path).parent
                rescue_audio(client._transcriber.untranscribed_audio, folder, client._options, warn)

    def _send(self, chunks: Iterable[Samples], recording_path: str | None) -> None:
        self.interrupted = False
        try:
            for chunk in recorded(chunks, Path(recording_path), Display().warn) if recording_path else chunks:
                if all(client.finished for client in self.clients):
                    break
                self.multicast_packet(chunk.tobytes())
        except KeyboardInterrupt as interruption:
            self.interrupted = True
            for client in self.clients:
                if client.segments:  # The program may be killed while it waits for the last words.
                    client.write_srt_file(client.srt_file_path)
                if client._in_outage and isinstance(interruption, Terminated):
                    client._transcriber.close()


class TranscriptionClient(TranscriptionTeeClient):
    """One session. Call it with a source, and it returns the text."""

    def __init__(
        self,
        host: str,
        port: int | str,
        lang: str | None = None,
        translate: bool = False,
        model: str = "small",
        use_vad: bool = True,
        use_wss: bool = False,
        save_output_recording: bool = False,
        output_recording_filename: str = "./output_recording.wav",
        output_transcription_path: str = "./output.srt",
        log_transcription: bool = True,
        mute_audio_playback: bool = False,
        send_last_n_segments: int = 10,
        no_speech_thresh: float = 0.45,
        clip_audio: bool = False,
        same_output_threshold: int = 10,
        transcription_callback: TextCallback | None = None,
        enable_translation: bool = False,
        target_language: str = "fr",
        translation_callback: TextCallback | None = None,
        translation_srt_file_path: str = "./output_translated.srt",
        enable_timestamps: bool = False,
        display_segments: int = 4,
        hotwords: str | None = None,
        enable_diarization: bool = False,
        max_speakers: int = 10,
        word_timestamps: bool = False,
        initial_prompt: str | None = None,
        vad_parameters: dict[str, Any] | None = None,
    ) -> None:
        if save_output_recording and not str(output_recording_filename).endswith(".wav"):
            raise OptionError(f"output_recording_filename must end in .wav: {output_recording_filename}")
        if not str(output_transcription_path).endswith(".srt"):
            raise OptionError(f"output_transcription_path must end in .srt: {output_transcription_path}")
        given = locals()
        shared = {name: given[name] for name in signature(Client).parameters if name in given}
        self.client = Client(srt_file_path=output_transcription_path, **shared)
        super().__init__([self.client], save_output_recording, output_recording_filename, mute_audio_playback)

    def __call__(
        self,
        audio: str | os.PathLike[str] | None = None,
        rtsp_url: str | None = None,
        hls_url: str | None = None,
        save_file: str | None = None,
    ) -> str:
        super().__call__(audio, rtsp_url, hls_url, save_file)
        return full_text(self.client.segments)


@dataclass(eq=False, repr=False)
class StreamingTranscriptionClient:
    """One session that the caller sends audio to. Its callbacks run one at a time, on a background thread."""

    host: str
    port: int | str
    _: KW_ONLY
    lang: str | None = None
    model: str = "small"
    use_vad: bool = True
    use_wss: bool = False
    send_last_n_segments: int = 10
    no_speech_thresh: float = 0.45
    clip_audio: bool = False
    same_output_threshold: int = 10
    enable_translation: bool = False
    target_language: str = "fr"
    ready_timeout: float = 30.0
    on_session_started: Callable[[], object] | None = None
    on_partial_transcript: TextCallback | None = None
    on_committed_transcript: TextCallback | None = None
    on_translation: TextCallback | None = None
    on_error: Callable[[Exception], object] | None = None
    on_close: Callable[[], object] | None = None

    def __post_init__(self) -> None:
        self._transcriber = _transcriber(self, _options(self))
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
        if not self._answered.wait(self.ready_timeout):
            self._closed = True
            self._transcriber.close()
            raise TimeoutError(f"the server was not ready in {self.ready_timeout:g} s")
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
                            _call_back(self.on_session_started)
                        case Partial(segment) if segment.text:
                            self.last_partial = _as_fields(segment, False)
                            _call_back(self.on_partial_transcript, segment.text.strip(), [self.last_partial])
                        case Final(segment):
                            self.transcript.append(_as_fields(segment, True))
                            _call_back(self.on_committed_transcript, segment.text.strip(), self.transcript[-1:])
                        case Translation(segment):
                            _call_back(self.on_translation, segment.text.strip(), [_as_translated_fields(segment)])
                        case Notice(message) | Reconnecting(message):
                            _log_warning(message)
        except ServerError as error:
            self._error = error
            _call_back(self.on_error or (lambda _: _log_warning(str(self._error))), error)
        finally:
            self._answered.set()
            _call_back(self.on_close)
