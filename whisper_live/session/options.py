"""What a client may choose for its session."""

import math
from dataclasses import dataclass, replace
from typing import Any

from whisper_live.errors import FieldError
from whisper_live.models.family import Family
from whisper_live.recognition.languages import CHINESE_TAGS, language_name
from whisper_live.session.events import Notice


@dataclass(frozen=True, slots=True)
class Timing:
    """One trade-off between latency and accuracy."""

    pause_ms: int
    """The silence that ends a turn."""
    partial_interval_ms: int
    """The new audio that is worth another partial."""
    beam_size: int
    context_s: float
    """The earlier audio that a final is decoded with."""
    utterance_s: float
    """By this length of speech, the shortest pause is enough for a final."""
    commit_interval_s: float
    """The new audio that is worth another commit pass."""
    commit_age_s: float
    """A word is committed once this much audio follows it, if two passes agree on it or the model is sure of it."""
    doubt_s: float
    """Any other word is committed once this much audio follows it."""


LATENCIES = {
    "low": Timing(300, 100, 1, context_s=4, utterance_s=8, commit_interval_s=1.0, commit_age_s=0.6, doubt_s=1.5),
    "balanced": Timing(480, 200, 5, context_s=6, utterance_s=12, commit_interval_s=2.0, commit_age_s=0.8, doubt_s=2.0),
    "accurate": Timing(800, 400, 5, context_s=16, utterance_s=16, commit_interval_s=3, commit_age_s=1.5, doubt_s=4.0),
}
DEFAULT_LATENCY = "balanced"

MAX_PROMPT_CHARACTERS = 16_000

MAX_UTTERANCE_S = 20.0
"""With the words that a cut leaves over, and some context, this much still fits a request's 30 s."""


@dataclass(frozen=True, slots=True)
class VadOptions:
    threshold: float = 0.5
    """Speech begins at this probability."""
    end_threshold: float | None = None
    """Speech ends below this one: by default 0.15 less."""
    min_speech_ms: float = 96
    pause_ms: float | None = None
    """Overrides that of the latency setting."""
    lead_ms: float = 400
    """The audio before the detected speech that is decoded with it, since a soft start is detected late."""
    max_speech_s: float = MAX_UTTERANCE_S


_VAD_RANGES = {
    "min_speech_ms": ("min_speech_duration_ms", 0, 2000),
    "lead_ms": ("speech_pad_ms", 0, 1000),
    "max_speech_s": ("max_speech_duration_s", 3, math.inf),
}
"""For the fields of VadOptions that have limits: the name that clients know, the least value and the greatest."""


@dataclass(frozen=True, slots=True)
class SemanticTurns:
    """Ends a turn by what was said, rather than after a fixed silence."""

    threshold: float = 0.7
    """A turn ends at the usual pause if the confidence that the speaker has finished is at least this. It ends
    sooner if the confidence is much higher."""
    max_pause_ms: float = 2000
    """The silence after which it ends anyway."""


@dataclass(frozen=True, slots=True)
class SessionOptions:
    languages: tuple[str, ...] = ()
    """One code fixes the language. It is detected among several, or among all if there is none.

    A tag such as `zh-TW` may be given. It becomes the code `zh`, and sets `chinese_script`.
    """
    chinese_script: str | None = None
    """One of CHINESE_TAGS. None leaves Chinese as the model writes it."""
    detect_language: bool = False
    """Whether the client asked for detection, so that neither the server's nor the model's default language applies."""
    language_per_turn: bool = False
    translate: bool = False
    prompt: str = ""
    hotwords: str = ""
    word_times: bool = False
    latency: str | None = None
    """A key of LATENCIES. None leaves it to the server."""
    vad: VadOptions = VadOptions()
    use_vad: bool = True
    """False gives the model all the audio, also where the voice detector hears no speech."""
    semantic_turns: SemanticTurns | None = None
    live: bool = True
    """False for a recording: no partials, long windows, and a place behind the live streams."""
    partials: bool = True
    start_sample: int = 0
    """The position of the first sample, in a stream that is resumed."""
    history: str = ""
    """The text before it."""

    def __post_init__(self) -> None:
        if tags := [tag for tag in self.languages if tag in CHINESE_TAGS]:
            codes = dict.fromkeys("zh" if tag in tags else tag for tag in self.languages)
            object.__setattr__(self, "languages", tuple(codes))
            object.__setattr__(self, "chinese_script", tags[0])


def supported_options(options: SessionOptions, family: Family[Any], model: str) -> tuple[SessionOptions, list[Notice]]:
    """The options reduced to what the model can do, and a warning for each one that was dropped or changed.

    Raises FieldError for a translation or a prompt that the model cannot take, and for a language that it lacks if its
    family `refuses_options`.
    """
    capabilities, warnings = family.capabilities, []
    if options.translate and not capabilities.translates:
        raise FieldError("model", f"{model} cannot translate. Whisper models up to large-v3 without .en can")
    if options.prompt and not family.takes_prompt:
        raise FieldError("prompt", f"the model {model} takes no prompt. Give names and terms as hotwords")
    if unknown := [code for code in options.languages if code not in capabilities.languages]:
        only = "; it only knows English" if len(capabilities.languages) == 1 else ""
        lack = f"model {model} does not know {', '.join(map(language_name, unknown))}{only}"
        if family.refuses_options:
            raise FieldError("language", f"the {lack}")
        warnings.append(f"The {lack}")
        options = replace(options, languages=tuple(code for code in options.languages if code not in unknown))
    detects = (options.language_per_turn or options.detect_language) and len(capabilities.languages) > 1
    if not options.languages and capabilities.default_language and not detects:
        options = replace(options, languages=(capabilities.default_language,))
    if options.word_times and not capabilities.word_times:
        warnings.append(f"The model {model} gives no word times, since it names no alignment heads")
        options = replace(options, word_times=False)
    for field, (name, least, greatest) in _VAD_RANGES.items():
        if (used := min(max(asked := getattr(options.vad, field), least), greatest)) != asked:
            warnings.append(f"{name} cannot be {asked:g}, so {used:g} is used")
            options = replace(options, vad=replace(options.vad, **{field: used}))
    hotwords, cut = family.supported_hotwords(options.hotwords, options.prompt)
    if cut:
        warnings.append(cut)
        options = replace(options, hotwords=hotwords)
    return options, [Notice(warning) for warning in warnings]
