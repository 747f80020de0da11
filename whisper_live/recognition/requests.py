"""What a session asks of a model and what it gets back: requests, hypotheses and capabilities."""

from dataclasses import dataclass, field
from enum import Enum, IntEnum, auto

from whisper_live.audio import Samples, to_samples
from whisper_live.recognition.rules import Rule

LOAD_LEVELS = 5
"""The engine reports a load level from 0 (idle) to one less than this. A session spends less at each higher level."""
SPARE_LEVEL = -1
"""Sessions are told this in place of 0 while the model has so much to spare that full windows would delay nobody."""

FIRST_WORD_SAMPLES = to_samples(0.25)
"""This much speech holds a word."""


class Priority(IntEnum):
    """The order in which requests are served, lowest first."""

    FINAL = 0
    PARTIAL = 1
    FILE = 2


class Kind(Enum):
    """What a request's text is for."""

    PARTIAL = auto()
    """To be shown, and soon replaced."""
    COMMIT = auto()
    """To commit words of an utterance that is still being spoken."""
    FINAL = auto()
    """To complete utterances of a live stream."""
    FILE = auto()
    """To complete utterances of a recording."""

    @property
    def is_final(self) -> bool:
        return self in (Kind.FINAL, Kind.FILE)


class Evidence(IntEnum):
    """How sure the voice detector is that some audio holds speech. The less it is, the surer the model must be."""

    NONE = 0
    WEAK = 1
    CLEAR = 2


@dataclass(frozen=True, slots=True, eq=False)
class Request:
    """Up to 30 s of audio, and how to read it."""

    samples: Samples = field(repr=False)
    kind: Kind = Kind.FINAL
    languages: tuple[str, ...] = ()
    """One code fixes the language. It is detected among several, or among all if there is none."""
    expected_language: str = ""
    """The language so far. Another of `languages` is taken only if the model is sure of it in the new audio."""
    chinese_script: str | None = None
    """The tag, such as `zh-TW`, in whose script to write Chinese."""
    translate: bool = False
    prompt: str = ""
    """The user's prompt."""
    hotwords: str = ""
    """Terms that the search should favour, as the client gave them."""
    prompted: bool = True
    """False keeps `prompt` and `hotwords` out of the decoder's prompt. The hotwords still correct the text."""
    history: str = ""
    """What was said before `samples`."""
    prefix: str = ""
    """The known text of the first `prefix_samples`. The hypothesis is what follows it."""
    prefix_samples: int = 0
    voiced: tuple[range, ...] = field(default=(), repr=False)
    """The stretches after the prefix in which the voice detector found speech. Words must cover them."""
    draft: str = ""
    """The text of an earlier hypothesis, which greedy decoding checks in one step."""
    beam_size: int = 1
    word_times: bool = False
    weigh_ending: bool = False
    """Whether to take `full_stop_probability` from all the likely endings, rather than from the chosen one alone."""
    min_window_s: float = 0.0
    """For a model that pads its windows: the length to which the load allows a final to be padded."""
    stream: int = 0
    """Names a live stream whose windows begin alike, so that a model need not encode their start again. 0 is none."""
    hurried: bool = False
    """Whether the model is short of time. It then encodes less audio again, and its retries use stored silence."""
    retry: bool = True
    """Whether a result that fails a quality check is decoded again in another way, or comes back as unreliable."""
    evidence: Evidence = Evidence.CLEAR
    second_opinion: bool = False
    """Whether the voice detector rejected this audio. It then gets a cheap pass, whose text must pass strict checks."""

    @property
    def priority(self) -> Priority:
        return {Kind.FINAL: Priority.FINAL, Kind.FILE: Priority.FILE}.get(self.kind, Priority.PARTIAL)


@dataclass(frozen=True, slots=True)
class Word:
    text: str
    """With its leading space, in languages that have one."""
    start_sample: int
    end_sample: int
    probability: float
    token_count: int = field(default=1, compare=False, repr=False)
    """How many of the model's tokens it takes, without its punctuation."""

    def shifted(self, samples: int) -> "Word":
        if not samples:
            return self
        return Word(
            self.text, self.start_sample + samples, self.end_sample + samples, self.probability, self.token_count
        )


@dataclass(frozen=True, slots=True)
class Hypothesis:
    """What the model heard. The text is empty if that was no speech."""

    text: str
    tokens: tuple[int, ...] = ()
    words: tuple[Word, ...] = ()
    """If asked for. Their texts add up to `text`, and their positions count from the request's first sample."""
    language: str = "en"
    language_probability: float = 1.0
    mean_logprob: float = 0.0
    no_speech_probability: float = 0.0
    full_stop_probability: float = 0.0
    """That a sentence ends after the last word, whichever punctuation the text has there."""
    reliable: bool = True
    """False if every attempt failed a quality check. Such text must not condition later requests."""
    cache_is_full: bool = field(default=False, compare=False, repr=False)
    """Whether the model had no room to keep the request's `stream`, so that a long window is costly."""


@dataclass(frozen=True, slots=True)
class Capabilities:
    """What a loaded model is, and what it can do."""

    backend: str
    device: str
    """For people to read, with the precision: `cpu (int8)`."""
    languages: frozenset[str]
    translates: bool
    word_times: bool = True
    max_beam_size: int = 5
    """The widest beam that is worth its cost: 1 for a model that a beam does not make more accurate."""
    beams_under_load: bool = True
    """False where the number of decoder steps limits the capacity, as on a GPU. Load then drops the beam first."""
    partial_padding_s: float = 0.5
    """The least silence after a partial's audio. More gives steadier partials, at the cost of encoding it."""
    commit_padding_s: float | None = 1.0
    """The same for a commit pass, whose last words are not kept. With None, it is padded as a final is."""
    stores_silence: bool = False
    """Whether it keeps an encoding of silence. Live passes then encode at most half a second of padding."""
    stored_silence_s: float = 8.0
    """How much of it follows a commit pass or a final. With 8 s, even whisper-tiny stops about as in a full window."""
    anchored_window_s: float = 0.0
    """If above 0, a live window keeps its start and grows, until a commit pass or a final finds it longer than this."""
    starts_at_sentences: bool = False
    """Whether a window should start where a sentence does, even if it then has more or less context than usual."""
    keeps_context: bool = False
    """Whether earlier speech is context even after a long silence, because a short window alone is misread."""
    needless_rules: frozenset[Rule] = frozenset()
    """The session's rules that mend faults which this model does not have."""
    partial_fresh_s: float | None = None
    """If the model keeps its encoder's past: a partial reuses only what was encoded with this much audio after it."""
    commit_fresh_s: float = 2.0
    """The same for a commit pass or a final."""
    partials_per_commit: float = 100.0
    """In anchored windows, a commit pass is due after this many intervals of partials, if that is sooner than usual."""
    merges_passes: bool = False
    """Whether greedy commit passes replace the partials of a late stream, because they cost hardly more."""
    checks_drafts: bool = False
    """Whether a draft or a prefix costs one pass, rather than a step for each token."""
    file_windows: int = 6
    """How many windows of one recording to keep in flight, so that it can fill the device."""
    default_language: str | None = None
    """The language of sessions that name none: the operator's, or the one that the model was fine-tuned for."""
