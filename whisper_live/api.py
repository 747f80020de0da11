"""Transcription in this process, with no server to run: `transcribe`, `align` and `Model`."""

import io
import json
import math
import os
import re
import threading
import warnings
import weakref
from collections.abc import AsyncIterable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, dataclass, field, fields, replace
from pathlib import Path
from typing import Any, BinaryIO, Self, TypeAlias

import numpy as np
import numpy.typing as npt
import soundfile
from pydantic import PositiveInt, TypeAdapter, ValidationError

from whisper_live.audio import SAMPLE_RATE
from whisper_live.audio.activity import Activity
from whisper_live.audio.files import AudioFile
from whisper_live.audio.format import MAX_CHANNELS
from whisper_live.client.connection import Endpoint
from whisper_live.client.events import Event, ServerError
from whisper_live.client.options import Options, kinds_to_redact, redaction_from_environment
from whisper_live.client.outcome import Outcome, heading_of
from whisper_live.client.outputs import OutputFile, format_of
from whisper_live.client.sources import Audio, read_file
from whisper_live.client.transcriber import Transcriber
from whisper_live.engine.settings import BACKENDS
from whisper_live.errors import AudioError, ModelError, OptionError
from whisper_live.protocols.handshake import parse_handshake
from whisper_live.server.hosting.local import local_server
from whisper_live.server.settings import ServerSettings
from whisper_live.transcripts import Segment, SubtitleStyle, full_text, render, render_file
from whisper_live.transcripts.alignment import Difference, align_script, check_alignable
from whisper_live.transcripts.script import read_script
from whisper_live.transcripts.segments import main_language

Source: TypeAlias = str | os.PathLike[str] | BinaryIO | bytes | npt.ArrayLike

_MODEL_SETTINGS = {
    "backend": str,
    "device": str,
    "compute_type": str,
    "threads": PositiveInt,
    "cache_path": Path,
    "translation_model": str,
    "translation_url": str,
    "translation_api_key": str,
    "speaker_model": str,
    "segmentation_model": str,
}
"""The flags of `whisper-live serve` that Model takes as keywords, and their types."""
_SOURCE_OPTIONS: dict[str, Any] = {"audio_track": int, "sample_rate": int, "ca_file": str, "verify_tls": bool}
_STREAM_OPTIONS: dict[str, Any] = {
    each.name: tuple[str, ...] if each.type == Sequence[str] else each.type
    for each in fields(Options)
    if each.name not in ("model", "broadcast")
} | dict.fromkeys(["hotwords", "redact", "translate_to"], str | tuple[str, ...])
_NOT_FOR_SCRIPTS = {
    *("channel_names", "known_speakers", "loopback", "me"),
    *("separate_channels", "speakers", "translate_to", "word_timestamps"),
}
"""The options of `transcribe` that `align` has no use for."""
_SCRIPT_NAME = re.compile(r".+\.(txt|docx|md|srt|vtt|json)")


@dataclass(frozen=True, slots=True)
class Transcript:
    """The final text of one recording."""

    segments: tuple[Segment, ...]
    warnings: tuple[str, ...] = ()
    """What may have cost words, such as a damaged file or an option that the model does not support."""
    translations: Mapping[str, "Transcript"] = field(default_factory=dict)
    """By language code, for each language of `translate_to`."""
    origin: Mapping[str, Any] = field(default_factory=dict, compare=False, repr=False)
    """The `title`, the `date`, the `model` that ran, our `version`, and the `options`, as a JSON file has them."""

    @property
    def text(self) -> str:
        return full_text(self.segments)

    @property
    def language(self) -> str | None:
        """The language of the longest part of the speech, or None if there is no speech."""
        return main_language(self.segments)

    def render(self, form: str, style: SubtitleStyle | None = None) -> str:
        """Return the content of a "txt", "json", "srt", "vtt", "md" or "csv" file. `style` is for subtitles."""
        return render(self.segments, form, self.origin, style)

    def save(self, path: str | os.PathLike[str], style: SubtitleStyle | None = None) -> None:
        """Write a file in the format that its extension names. An earlier one is kept as a backup, with a warning."""
        file = OutputFile(Path(path), (messages := list[str]()).append)
        file.save(render_file(self.segments, format_of(file.path), self.origin, style))
        for message in messages:
            warnings.warn(message, stacklevel=2)


@dataclass(frozen=True, slots=True)
class Alignment(Transcript):
    """A script with the times of its recording. Lines that were not spoken are left out."""

    differences: tuple[Difference, ...] = ()


class Model:
    """A loaded model. Any number of threads may use it at once, and their work is batched.

    `model` is what `whisper-live serve --model` takes, and `settings` are that command's flags for a model, such as
    `device="cpu"`. The weights stay loaded until `close`, the end of a `with` block, garbage collection, or the end
    of the main thread.
    """

    def __init__(self, model: str | os.PathLike[str] | None = None, **settings: Any) -> None:
        settings = _checked(settings, _MODEL_SETTINGS, "setting") | _checked({"model": model}, {"model": str}, "model")
        for setting, choices in ("backend", BACKENDS), ("device", ("cpu", "cuda")):
            if settings.get(setting) not in (None, *choices):
                raise OptionError(f"{setting} is one of {', '.join(choices)}, not {settings[setting]!r}")
        resources = ExitStack()
        self._endpoint = resources.enter_context(local_endpoint(**settings))
        self._process_id = os.getpid()
        self._unload = weakref.finalize(self, resources.close)
        # An `atexit` function would run too late: Python has stopped the model's thread pools by then.
        threading._register_atexit(self._unload)  # type: ignore[attr-defined]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Unload the model. Calls that are still running raise ModelError."""
        self._unload()

    def transcribe(self, source: Source, **options: Any) -> Transcript:
        """Transcribe a path, a URL, a binary file object, a file's bytes, or an array of samples.

        `options` are the fields of `whisper_live.client.Options`, `audio_track`, `ca_file` and `verify_tls`.
        `sample_rate` is that of an array. Each of the transcript's warnings is also issued as a Python warning.
        """
        with _open_recording(source, options) as (file, stream_options):
            return self._transcribe(source, file, stream_options)

    def align(self, source: Source, script: str | os.PathLike[str], **options: Any) -> Alignment:
        """Time a script, which is a string of its text or the Path of its file. The rest is as for `transcribe`."""
        text = _script_text(script, options)
        with _open_recording(source, options) as (file, stream_options):
            return _aligned(text, self._transcribe(source, file, stream_options, activity := Activity()), activity)

    def stream(self, chunks: Iterable[Audio], **options: Any) -> Iterator[Event]:
        """Yield the events of live audio as they happen. `options` are the fields of `whisper_live.client.Options`."""
        if not isinstance(chunks, Iterable | AsyncIterable):
            raise AudioError(f"chunks must be an iterable of audio, not {type(chunks).__name__}")
        return self._stream(chunks, _checked_options(options))

    def _transcribe(
        self, source: Source, file: AudioFile, options: Options, activity: Activity | None = None
    ) -> Transcript:
        outcome = Outcome(options, heading_of(source, live=False))
        messages = [file.other_tracks_warning] if file.other_tracks_warning else []
        chunks = read_file(file, options.separate_channels)
        for event in self._stream(activity.hear(chunks) if activity else chunks, options):
            outcome.add(event)
        messages += outcome.notices + file.warnings
        for message in messages:
            warnings.warn(message, stacklevel=3)
        translations = {
            tag: Transcript(tuple(some), origin=outcome.origin) for tag, some in outcome.translations.items()
        }
        return Transcript(tuple(outcome.finals), tuple(messages), translations, outcome.origin)

    def _stream(self, chunks: Iterable[Audio], options: Options) -> Iterator[Event]:
        if os.getpid() != self._process_id:
            raise ModelError(
                "this Model was loaded before a fork, which does not copy its threads: load it in the process that "
                'uses it, or start processes with multiprocessing.get_context("spawn")'
            )
        if not self._unload.alive:
            raise ModelError("the model is closed")
        try:
            with Transcriber(self._endpoint, options, retry_seconds=0) as transcriber:
                yield from transcriber.stream(chunks)
        except ServerError as error:
            raise ModelError(str(error) if self._unload.alive else "the model is closed") from error


def transcribe(source: Source, model: str | os.PathLike[str] | None = None, **options: Any) -> Transcript:
    """Load a model, transcribe one recording, and unload it. It takes the keywords of Model and Model.transcribe."""
    settings = {name: options.pop(name) for name in _MODEL_SETTINGS if name in options}
    # The recording is opened first, so that a wrong path or option fails before a model is downloaded.
    with _open_recording(source, options) as (file, stream_options), Model(model, **settings) as loaded:
        return loaded._transcribe(source, file, stream_options)


def align(
    source: Source, script: str | os.PathLike[str], model: str | os.PathLike[str] | None = None, **options: Any
) -> Alignment:
    """Load a model, time a script by its recording, and unload it. It takes the keywords of Model and Model.align."""
    settings = {name: options.pop(name) for name in _MODEL_SETTINGS if name in options}
    text, activity = _script_text(script, options), Activity()
    with _open_recording(source, options) as (file, stream_options), Model(model, **settings) as loaded:
        return _aligned(text, loaded._transcribe(source, file, stream_options, activity), activity)


def _script_text(script: str | os.PathLike[str], options: Mapping[str, Any]) -> str:
    """Raises OptionError if the script cannot be read, or cannot be timed with these options."""
    if unfit := sorted(name for name in _NOT_FOR_SCRIPTS if options.get(name) is not None):
        raise OptionError(f"{unfit[0]} does not go with a script, whose words are kept as they are")
    if not isinstance(script, str | os.PathLike):
        raise OptionError(f"script must be a text or a path, not {type(script).__name__}")
    # No script is a file's name alone, so such a string is taken for a path.
    if not isinstance(script, str) or os.path.isfile(script) or _SCRIPT_NAME.fullmatch(script):  # noqa: PTH113
        script = read_script(Path(script), lambda message: warnings.warn(message, stacklevel=5))
    check_alignable(script, {**options, "redact": options.get("redact") or redaction_from_environment()})
    return script


def _aligned(script: str, heard: Transcript, activity: Activity) -> Alignment:
    check_alignable(script, heard.origin["options"])  # `extra` can ask for redaction too.
    segments, differences = align_script(script, heard.segments, activity)
    origin = {**heard.origin, "differences": list(map(asdict, differences))}
    return Alignment(tuple(segments), heard.warnings, origin=origin, differences=tuple(differences))


@contextmanager
def local_endpoint(model: str | None = None, **settings: Any) -> Iterator[Endpoint]:
    """Load a model in this process, and yield the address that a transcriber reaches it by."""
    # With no limit on the lag, work waits for its turn and is never refused.
    with local_server(ServerSettings(model=model, max_lag=math.inf, **settings)) as connect:
        yield Endpoint("localhost", open_socket=connect)


def _checked(keywords: Mapping[str, Any], types: Mapping[str, Any], noun: str) -> dict[str, Any]:
    """Convert each keyword to its type, or raise OptionError. None means the default, and is left out."""
    checked = {}
    for name, value in keywords.items():
        if name not in types:
            raise OptionError(f"there is no {noun} {name!r}; there are {', '.join(types)}")
        try:
            if value is not None:
                plain = os.fspath(value) if isinstance(value, os.PathLike) else value
                checked[name] = TypeAdapter(types[name]).validate_python(plain)
        except ValidationError as error:  # Its own message would show the value, which may be a key.
            wanted = error.errors()[0]["msg"].replace("Input", "it")
            raise OptionError(f"{name} cannot be this {type(value).__name__}: {wanted}") from None
    return checked


def _checked_options(keywords: dict[str, Any]) -> Options:
    keywords = _checked(keywords, _STREAM_OPTIONS, "option")
    redact = dict.fromkeys([*redaction_from_environment(), *kinds_to_redact(keywords.get("redact", ()))])
    options = replace(Options(**keywords), redact=tuple(redact))
    parse_handshake(json.dumps(options.handshake()))
    return options


@contextmanager
def _open_recording(source: Source, keywords: dict[str, Any]) -> Iterator[tuple[AudioFile, Options]]:
    """Open any kind of source as a file, so that an array is mixed, resampled and levelled just as a file is."""
    keywords = _checked(keywords, _STREAM_OPTIONS | _SOURCE_OPTIONS, "option")
    track, sample_rate = keywords.pop("audio_track", None), keywords.pop("sample_rate", None)
    trust = {name: keywords.pop(name) for name in ("ca_file", "verify_tls") if name in keywords}
    if "channels" in keywords:
        raise OptionError("channels is only for a stream: a file or an array states its own")
    options = _checked_options({"live": False, "word_timestamps": True} | keywords)
    content: Any = io.BytesIO(source) if isinstance(source, bytes) else source
    if not isinstance(content, str | os.PathLike) and not hasattr(content, "read"):
        content = _as_wav(np.asarray(content), SAMPLE_RATE if sample_rate is None else sample_rate)
    elif sample_rate is not None:
        raise OptionError("sample_rate is only for an array: a file states its own")
    elif isinstance(content, io.TextIOBase):
        raise AudioError('a file object must be opened in binary mode, with "rb"')
    with AudioFile(content, track=track, **trust) as file:
        yield file, replace(options, channels=file.channel_count if options.separate_channels else 1)


def _as_wav(samples: npt.NDArray[Any], sample_rate: int) -> BinaryIO:
    Options(sample_rate=sample_rate)  # This checks the rate.
    if samples.ndim == 2 and samples.shape[0] < samples.shape[1]:
        samples = samples.T  # torchaudio and librosa put the channels first, and soundfile puts them last.
    shape_fits = samples.ndim == 1 or (samples.ndim == 2 and 0 < samples.shape[1] <= MAX_CHANNELS)
    if not shape_fits or not (samples.dtype.kind == "f" or samples.dtype == np.int16):
        raise AudioError(
            "the source must be a path, a binary file, or an array of float or int16 samples, "
            f"not {samples.dtype} of shape {samples.shape}"
        )
    file, is_float = io.BytesIO(), samples.dtype.kind == "f"
    samples = samples.astype(np.float32, copy=False) if is_float else samples
    soundfile.write(file, samples, sample_rate, "FLOAT" if is_float else "PCM_16", format="RF64")
    file.seek(0)
    return file
