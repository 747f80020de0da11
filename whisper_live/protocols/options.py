"""The options that all routes share, and the one way in which a client's options are read.

Each route subclasses `Options` with the options that are its own. Whatever name a client sends, and wherever it puts
it, `Options.read` finds its declaration, refuses it by name, or adds a warning that names it.
"""

from collections.abc import Collection, Iterable, Iterator, Mapping
from difflib import get_close_matches
from typing import Annotated, Any, ClassVar, Literal, Self, TypeAlias, get_args, get_origin

from pydantic import AliasChoices, Field
from pydantic.fields import FieldInfo

from whisper_live.audio.format import AudioFormat
from whisper_live.enrich import Enrichment
from whisper_live.enrich.speakers.options import DEFAULT_UNKNOWN_SPEAKERS, MAX_SPEAKERS, SpeakerOptions
from whisper_live.errors import FieldError
from whisper_live.protocols.base import ConnectionInfo, Setup
from whisper_live.protocols.fields import (
    Fields,
    Language,
    Languages,
    Message,
    Name,
    Probability,
    Prompt,
    Redactions,
    Spellings,
    Targets,
    Terms,
    checked,
    one_of,
)
from whisper_live.recognition.hotwords import quoted
from whisper_live.session.options import LATENCIES, SemanticTurns, SessionOptions, VadOptions

Given: TypeAlias = Iterable[tuple[str, Any]]
"""Names and values from a query, a form or a JSON object. A name may repeat, end in `[]`, or be a path with dots."""

NO_PLACE = "this protocol has no place for it, but the native protocol has"

_MAX_NAMES = 10_000
"""Enough for a form that repeats a name for each hotword. Many more would stall the event loop."""
_MAX_UNKNOWN_NAMES = 8
"""Only so many get a warning each, because looking for a similar name is slow. The rest are counted."""
_SIMILAR = 0.75
"""From this similarity, an unknown name is taken for a misspelling of an option."""

_Milliseconds = Annotated[float, Field(ge=0, le=60_000)]


def _named(*keys: str) -> Any:
    return Field(default=None, validation_alias=AliasChoices(*keys))


class VadParameters(Fields):
    """The fields of VadOptions, read from the keys that faster-whisper's versions use for them."""

    threshold: Probability | None = _named("threshold", "onset")
    end_threshold: Probability | None = _named("neg_threshold", "offset")
    min_speech_ms: _Milliseconds | None = _named("min_speech_duration_ms")
    pause_ms: _Milliseconds | None = _named("min_silence_duration_ms")
    lead_ms: _Milliseconds | None = _named("speech_pad_ms")
    max_speech_s: Annotated[float, Field(gt=0)] | None = _named("max_speech_duration_s")


class Options(Fields):
    """The options that have one name and one meaning on every route. docs/protocol.md describes them."""

    model: Name | None = None
    language: Language = None
    languages: Languages = ()
    language_per_turn: bool = False
    task: Literal["transcribe", "translate"] = "transcribe"
    initial_prompt: Prompt = ""
    hotwords: Terms = ()
    latency: Annotated[str, one_of(*LATENCIES)] | None = None
    turn_detection: Literal["silence", "semantic"] = "silence"
    use_vad: bool = True
    vad_parameters: VadParameters = VadParameters()
    audio_track: Annotated[int, Field(ge=1, le=1000)] | None = None
    separate_channels: bool = False
    redact: Redactions = ()
    replace: Spellings = Field(default={})
    translate_to: Targets = ()
    speakers: bool = False
    max_speakers: Annotated[int, Field(ge=1, le=MAX_SPEAKERS)] | None = None
    diarization_threshold: Probability = SpeakerOptions().threshold

    synonyms: ClassVar[dict[str, str]] = {}
    """The route's other names for declared options."""
    inert: ClassVar[Collection[str]] = ("token",)
    """Names that ask nothing of the transcript, so that accepting them ignores no wish."""
    lacks: ClassVar[dict[str, str]] = {}
    """For each option that the route cannot honour, the reason."""
    tolerated: ClassVar[Collection[str]] = ()
    """Switches that the route cannot honour either. They only get a warning, since plug-ins turn them on unasked."""
    native: ClassVar[Mapping[str, FieldInfo]] = {}
    """The native protocol's options. Those that this route does not declare are refused."""
    refuses_unknown: ClassVar[bool] = False
    """Whether an unknown name is refused, because the route could not warn of it."""

    _values: Message
    """The values before validation."""
    _warnings: tuple[str, ...] = ()

    @classmethod
    def read(cls, given: Given) -> Self:
        """Validate all that a client gave, or raise a FieldError that names the option as the client did."""
        return cls._validated(*cls._gathered(given))

    @property
    def asks_for_detection(self) -> bool:
        """Whether the client asked for the language to be detected, as opposed to naming none."""
        return self.language is None and "language" in self.model_fields_set

    def session(self, **own: Any) -> SessionOptions:
        """`own` are fields of SessionOptions that the route's own options decide."""
        languages = (self.language,) if self.language else tuple(dict.fromkeys(filter(None, self.languages)))
        shared: dict[str, Any] = {
            "languages": languages,
            "detect_language": self.asks_for_detection,
            "language_per_turn": self.language_per_turn,
            "translate": self.task == "translate",
            "prompt": self.initial_prompt,
            "hotwords": ", ".join(self.hotwords),
            "latency": self.latency,
            "semantic_turns": SemanticTurns() if self.turn_detection == "semantic" else None,
            "use_vad": self.use_vad,
            "vad": self.vad(),
        }
        return SessionOptions(**shared | own)

    def vad(self, **own: float | None) -> VadOptions:
        """`own` are fields of VadOptions that the route's own options decide, unless they are None."""
        chosen = {name: value for name, value in own.items() if value is not None}
        return VadOptions(**self.vad_parameters.model_dump(exclude_none=True) | chosen)

    def build_setup(self, info: ConnectionInfo, session: SessionOptions, audio: AudioFormat, **speakers: Any) -> Setup:
        """`speakers` are further fields of SpeakerOptions."""
        labels = SpeakerOptions(self.max_speakers, self.diarization_threshold, **speakers) if self.speakers else None
        targets = tuple(dict.fromkeys(self.translate_to))
        enrichment = Enrichment(self.separate_channels, self.redact, self.replace, targets, labels)
        warnings = self._warnings
        # WhisperLive's client always sends its default for max_speakers.
        is_tuned = self.max_speakers not in (None, DEFAULT_UNKNOWN_SPEAKERS)
        if not self.speakers and (is_tuned or self.diarization_threshold != SpeakerOptions().threshold):
            warnings += ("max_speakers and diarization_threshold have no effect without speakers",)
        model = info.wanted_model(self.model)
        return Setup(session, audio, model, enrichment=enrichment, warnings=warnings, audio_track=self.audio_track)

    @classmethod
    def _is_so_anyway(cls, option: str, value: Any) -> bool:
        """Whether this value of an option that is not offered asks only for what the route does in any case."""
        if native := cls.native.get(option):
            return asks_for_nothing(value, native.default)
        return (option in cls.lacks or option in cls.tolerated) and asks_for_nothing(value)

    @classmethod
    def _gathered(cls, given: Given) -> tuple[Message, dict[str, str], list[str]]:
        """Sort what was given into the values of options, the client's name for each option, and warnings."""
        values: Message = {}
        names: dict[str, str] = {}
        unknown: list[tuple[str, Collection[str]]] = []
        declared = [*cls.model_fields, *cls.synonyms]
        for count, (name, value) in enumerate(given):
            if count == _MAX_NAMES:
                raise FieldError("options", f"there are more than the limit of {_MAX_NAMES}")
            if name.endswith("[]"):
                name, value = name.removesuffix("[]"), [value] if value else None
            option = cls.synonyms.get(last := name.rpartition(".")[2], last)
            if option in cls.inert:
                continue
            field = cls.model_fields.get(option)
            if (option in cls.lacks or (option in cls.native and not field)) and not cls._is_so_anyway(option, value):
                raise FieldError(name, cls.lacks.get(option, NO_PLACE))
            if not field:
                if value not in (None, "", [], {}) and not cls._is_so_anyway(option, value):
                    unknown.append((name, declared))
                continue
            names[option] = name
            if get_origin(field.annotation) in (tuple, dict):  # A list that is given in several places adds up.
                values.setdefault(option, []).extend(_items(option, value))
            elif asks_for_nothing(values.get(option), field.default):
                values[option] = values.get(option) if value in (None, "") else value
            elif not asks_for_nothing(value, field.default) and _plain(value) != _plain(values[option]):
                raise FieldError(name, "it is given twice, with different values")
            if isinstance(value, dict) and (keys := _keys_of(field.annotation)):
                unknown += [(f"{name}.{key}", keys) for key, inner in value.items() if key not in keys and inner]
        return values, names, list(cls._warnings_for(unknown))

    @classmethod
    def _warnings_for(cls, unknown: list[tuple[str, Collection[str]]]) -> Iterator[str]:
        """Each item is an unknown name, and the names that are known in its place."""
        for name, _ in unknown:
            if "redact" in name.lower():
                raise FieldError(f"{name:.60}", "there is no such option here. Redaction is asked for with redact")
        for name, known in unknown[:_MAX_UNKNOWN_NAMES]:
            similar = get_close_matches(name.rpartition(".")[2][:60].lower(), known, 1, _SIMILAR)
            hint = f". Did you mean {similar[0]}?" if similar else ""
            if cls.refuses_unknown or similar == ["redact"]:
                raise FieldError(f"{name:.60}", f"there is no such option here{hint}")
            yield f"The option {name!r:.62} is not offered here, so it has no effect{hint}"
        if len(unknown) > _MAX_UNKNOWN_NAMES:
            yield f"{len(unknown) - _MAX_UNKNOWN_NAMES} further options are not offered here"

    @classmethod
    def _validated(cls, values: Message, names: dict[str, str], warnings: list[str]) -> Self:
        options = checked(cls, values, names)
        options._values, options._warnings = values, tuple(warnings)
        return options


def asks_for_nothing(value: Any, default: Any = None) -> bool:
    """Whether a value is unset or an option's default, in JSON or as text. With no default, "off" asks for nothing."""
    return value in (None, "") or _plain(value) == _plain(default)


def _plain(value: Any) -> Any:
    """A value in the form in which a query's text compares equal to the same value in JSON."""
    if isinstance(value, dict | list | tuple | Fields):
        return value or "false"
    text = str(value).lower().removesuffix(".0")
    return "false" if text in ("", "none", "0") else text


def _items(option: str, value: Any) -> list[Any]:
    """What a value adds to a list. A string of hotwords has commas between its terms, but a list's item is one term."""
    if not isinstance(value, list):
        return [] if value in (None, "") else [value]
    return [quoted(item) if option == "hotwords" and isinstance(item, str) else item for item in value]


def _keys_of(annotation: Any) -> list[str]:
    """The keys of an option that is an object with declared fields. Any other option has none."""
    return [
        str(key)
        for kind in (annotation, *get_args(annotation))
        if isinstance(kind, type) and issubclass(kind, Fields)
        for name, field in kind.model_fields.items()
        for key in (field.validation_alias.choices if isinstance(field.validation_alias, AliasChoices) else [name])
    ]
