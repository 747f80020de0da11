"""The options of a stream, and the client's defaults."""

import base64
import io
import os
from collections.abc import Collection, Mapping, Sequence
from dataclasses import MISSING, dataclass, field, fields
from typing import Any, Literal, get_args, get_origin

import soundfile

from whisper_live.audio import SAMPLE_RATE
from whisper_live.audio.files import AudioFile
from whisper_live.enrich.speakers.analyser import read_clip
from whisper_live.errors import OptionError
from whisper_live.recognition.hotwords import quoted
from whisper_live.recognition.languages import language_tag
from whisper_live.session.events import speaker_number

DEFAULT_PORT = 9090
DEFAULT_URL = f"ws://localhost:{DEFAULT_PORT}"
RETRY_SECONDS = 60.0
"""How long an outage may last by default. Live audio waits on for as long as the buffer has room."""
MAX_BUFFERED_SECONDS = 300
"""This is far more audio than a server needs to give a final, so a full buffer always drains."""
SAMPLE_BYTES = 2
"""The client always sends int16."""
API_KEY_VARIABLE = "WHISPER_LIVE_API_KEY"
_PRIVATE_KEYS = "broadcast", "context", "known_speakers", "replace", "speaker_state"
"""The keys of `Options.extra` that must not be written into a transcript."""


def api_key_from_environment() -> str | None:
    return os.environ.get(API_KEY_VARIABLE, "").strip() or None


def kinds_to_redact(given: str | Sequence[str]) -> tuple[str, ...]:
    """Check a list of kinds, or a string of them with commas. Raises OptionError."""
    if not given:
        return ()
    from whisper_live.protocols.fields import redaction_kinds  # It takes a while to import, and few streams need it.

    return redaction_kinds(given)


def redaction_from_environment() -> tuple[str, ...]:
    """The kinds in WHISPER_LIVE_REDACT. They add to those that a flag or an argument names."""
    return kinds_to_redact(os.environ.get("WHISPER_LIVE_REDACT", ""))


@dataclass(frozen=True, slots=True, kw_only=True)
class Options:
    """The options of one stream. A value of None leaves the choice to the server.

    Each field is sent as the handshake key of the same name, unless `handshake` renames it.
    """

    language: str | None = None
    languages: Sequence[str] = ()
    """The languages to detect among, if `language` is not given."""
    language_per_turn: bool = False
    translate: bool = False
    """Whether to translate the speech into English, in place of transcribing it."""
    translate_to: Sequence[str] = ()
    """Languages that the server's translator also gives the text in, as Translation events."""
    prompt: str | None = None
    hotwords: str | Sequence[str] | None = None
    """Names and terms to expect, as a list or separated by commas."""
    model: str | None = None
    latency: Literal["low", "balanced", "accurate"] | None = None
    turn_detection: Literal["silence", "semantic"] | None = None
    """What ends a turn: a fixed pause, or a pause after words that sound finished."""
    word_timestamps: bool = False
    live: bool = True
    """False for a recording, which gets no partials, is decoded in long windows, and yields to live streams."""
    sample_rate: int = SAMPLE_RATE
    channels: int = 1
    """How many channels the audio has. The server mixes them, unless `separate_channels` is set."""
    separate_channels: bool = False
    """Whether to transcribe each channel on its own."""
    channel_names: Sequence[str] = ()
    """A name for each channel, in `Segment.channel_name`. It implies `separate_channels`."""
    me: str | None = None
    """For a meeting: the name of the one person on the first channel. It implies `separate_channels`."""
    loopback: bool = False
    """For a meeting: whether the first channel is a microphone that hears the others from loudspeakers."""
    speakers: bool = False
    """Whether to say who speaks, in `Segment.speaker`. With `live=False`, all finals then come at the end."""
    max_speakers: int | None = None
    diarization_threshold: float | None = None
    """How alike two voices must be to get one label, from 0 to 1. Higher gives more speakers."""
    known_speakers: Mapping[str, str | os.PathLike[str] | bytes] = field(default_factory=dict, repr=False)
    """Maps names to recordings of those people, as paths or as a file's bytes. It implies `speakers`."""
    use_vad: bool = True
    """False gives the model all the audio, even what the voice detector does not take for speech."""
    redact: Sequence[str] = ()
    """The kinds of detail to remove from the text: "numbers", "aggressive_numbers", "pci" or "ssn"."""
    replace: Mapping[str, str] = field(default_factory=dict)
    """Maps phrases to the spellings that replace them."""
    broadcast: bool = False
    """Whether to ask for a link at which others can read the captions. It comes in `Ready.watch_url`."""
    extra: Mapping[str, Any] = field(default_factory=dict)
    """Further keys of the handshake, such as `vad_parameters`."""

    def __post_init__(self) -> None:
        self._check_types()
        for name, value in ("sample_rate", self.sample_rate), ("channels", self.channels):
            if not isinstance(value, int) or value <= 0:
                raise OptionError(f"{name} must be a positive whole number, not {value!r}")
        if self.channel_names or self.me is not None:
            self._check_names()
        if self.channel_names or self.me or self.loopback:
            object.__setattr__(self, "separate_channels", True)
        for name in "max_speakers", "diarization_threshold":
            if getattr(self, name) is not None and not self.labels_speakers:
                raise OptionError(f"{name} goes with speakers")

    def _check_types(self) -> None:
        """Check the switches, lists and mappings, which the client reads itself. The server checks the other values."""
        for each in fields(self):
            value, kinds = getattr(self, each.name), {get_origin(one) for one in (each.type, *get_args(each.type))}
            if value is None:
                object.__setattr__(self, each.name, {} if each.default is MISSING else each.default)
            elif each.type is bool and value not in (False, True):
                raise OptionError(f"{each.name} must be True or False, not this {type(value).__name__}")
            elif Sequence in kinds and not isinstance(value, Collection):
                raise OptionError(f"{each.name} must be a list, not this {type(value).__name__}")
            elif Mapping in kinds and not isinstance(value, Mapping):
                raise OptionError(f"{each.name} must be a dictionary, not this {type(value).__name__}")

    def _check_names(self) -> None:
        if self.me is not None and self.channel_names:
            raise OptionError("give either me or channel_names, since both name the first channel")
        if isinstance(self.channel_names, str):
            raise OptionError("channel_names must be a list of names")
        for name in self.channel_names or [self.me or ""]:
            if not isinstance(name, str) or not name.strip() or speaker_number(name) is not None:
                raise OptionError(f"{name!r} cannot be the name of a channel or a person")

    def check_channel_count(self) -> None:
        """Raise OptionError unless the names fit `channels`, which is known only once a source is open."""
        has = f"the audio has {self.channels} channel{'s' * (self.channels > 1)}"
        if self.channel_names and len(self.channel_names) != self.channels:
            raise OptionError(f"{has}, but the channels' names are: {', '.join(self.channel_names)}")
        if (self.me or self.loopback) and self.channels < 2:
            raise OptionError(f"{has}, but a meeting has one for the microphone and one for the others")

    @property
    def labels_speakers(self) -> bool:
        return self.speakers or bool(self.known_speakers)

    @property
    def translation_tags(self) -> tuple[str, ...]:
        """The languages of `translate_to`, as the server names them in a Translation."""
        names = [self.translate_to] if isinstance(self.translate_to, str) else self.translate_to
        return tuple(dict.fromkeys(filter(None, (language_tag(each) for name in names for each in name.split(",")))))

    def described(self) -> dict[str, Any]:
        """The options that differ from their defaults, for a JSON transcript.

        It has no recording of a speaker, and no phrase of `replace`, which may be a name that was to be removed.
        """
        defaults = Options()
        chosen = {each.name: getattr(self, each.name) for each in fields(self)}
        chosen = {name: value for name, value in chosen.items() if value != getattr(defaults, name)}
        shown = {
            "known_speakers": list(self.known_speakers),
            "replace": list(self.replace.values()),
            "translate_to": self.translation_tags,
            "extra": {key: value for key, value in self.extra.items() if key not in _PRIVATE_KEYS},
        }
        return {name: shown.get(name, value) for name, value in chosen.items()}

    def handshake(self) -> dict[str, Any]:
        keys = {each.name: getattr(self, each.name) for each in fields(self)}
        keys["languages"] = list(self.languages) or None
        if self.hotwords and not isinstance(self.hotwords, str):
            keys["hotwords"] = ", ".join(map(quoted, self.hotwords))
        keys["replace"] = dict(self.replace)
        keys["speakers"] = self.labels_speakers
        keys["known_speakers"] = [_known_speaker(*pair) for pair in self.known_speakers.items()]
        keys["task"] = "translate" if keys.pop("translate") else "transcribe"
        keys["initial_prompt"] = keys.pop("prompt")
        extra = keys.pop("extra")
        del keys["channel_names"], keys["me"]  # The client applies these itself.
        # Resuming depends on these values, so `extra` cannot override them.
        fixed = {"audio_format": "int16", "send_last_n_segments": 1, "progress": True}
        return {**keys, **extra, **fixed, "sample_rate": self.sample_rate, "channels": self.channels}


def _known_speaker(name: str, recording: str | os.PathLike[str] | bytes) -> dict[str, str]:
    """Only the part that the server uses is sent, so that a recording of any size fits in the handshake."""
    clip = read_clip(name, recording if isinstance(recording, bytes) else AudioFile(recording))
    soundfile.write(file := io.BytesIO(), clip.clip(-1, 1), SAMPLE_RATE, format="FLAC")
    return {"name": name, "audio_base64": base64.b64encode(file.getvalue()).decode()}
