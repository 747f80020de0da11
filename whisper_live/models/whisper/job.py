"""One pass of the model, in tokens and frames: all that a backend needs to know."""

from dataclasses import dataclass, field, replace

from whisper_live.audio import Samples


@dataclass(frozen=True, slots=True)
class Past:
    """Lets a backend reuse what it encoded for a stream's earlier windows, as far as this one begins alike."""

    stream: int
    checksums: tuple[int, ...] = field(repr=False)
    """One for each leading page of the audio that is worth storing."""
    fresh_pages: int
    """A page is reused only if this much audio followed it when it was encoded."""


@dataclass(frozen=True, slots=True, eq=False)
class Job:
    """Encode one window, and decode text from it without timestamp tokens.

    No token of `Vocabulary.suppressed` is ever chosen, and none of `Vocabulary.suppressed_first` is chosen first
    unless there is a prefix. Log-probabilities are taken after that suppression.
    """

    samples: Samples = field(repr=False)
    window_frames: int
    """Mel frames to encode: the samples, then silence. A backend may round up, by a rule that sees this job alone."""
    head: tuple[int, ...]
    """The prompt, if any, and the start-of-transcript token."""
    languages: tuple[int, ...]
    """No token on an English-only model. Of several, the likeliest after a bare start-of-transcript token is taken."""
    tail: tuple[int, ...]
    """The task and no-timestamps tokens."""
    max_tokens: int
    """How many tokens may follow the prefix. With them, the whole sequence fits the decoder."""
    prefix: tuple[int, ...] = ()
    draft: tuple[int, ...] = ()
    """A guess at the tokens after the prefix, for greedy decoding to check."""
    beam_size: int = 1
    align: bool = False
    """Whether the output is to have token times and probabilities."""
    weigh_ending: bool = field(default=False, repr=False)
    """Whether the output is to have a `stop_probability`. Only the step loop gives one."""
    hotwords: str = ""
    """The client's list of terms. The step loop corrects the text towards them, even with suppressed tokens."""
    stored_frames: int = 0
    """Mel frames of silence after the window, which a model that `stores_silence` attends to without encoding them."""
    goes_on: bool = False
    """Whether the step loop applies `Vocabulary.suppressed_first` after a prefix too, so that text must follow."""
    past: Past | None = None
    """With this, `window_frames` and `stored_frames` are whole pages."""

    def forced_tokens(self, language: int | None) -> list[int]:
        """All that comes before the first chosen token."""
        return [*self.head, *(() if language is None else (language,)), *self.tail, *self.prefix]


@dataclass(frozen=True, slots=True)
class Output:
    tokens: tuple[int, ...]
    """Those after the prefix, less the end token. If there are `max_tokens` of them, the text did not end."""
    mean_logprob: float
    """Over `tokens` and the end token."""
    no_speech_probability: float
    """Of the no-speech token after the start-of-transcript token, before suppression."""
    language: int | None = None
    language_probability: float = 1.0
    """Among the job's candidates."""
    token_starts: tuple[int, ...] = ()
    """With `align`: the sample at which each of `tokens` begins, and then the one at which the last ends."""
    token_probabilities: tuple[float, ...] = ()
    """With `align`: one for each of `tokens`."""
    stop_probability: float | None = None
    """With `weigh_ending`: that a sentence ends after the last word."""
    kept_frames: int = field(default=0, compare=False)
    """How many of the window's frames came from the cache, and so were not encoded."""
    cache_is_full: bool = field(default=False, compare=False)
    """Whether the job's past could not be kept, for lack of room."""

    def without(self, positions: range) -> "Output":
        start, stop = positions.start, positions.stop
        return replace(
            self,
            tokens=self.tokens[:start] + self.tokens[stop:],
            token_starts=self.token_starts[:start] + self.token_starts[stop:],
            token_probabilities=self.token_probabilities[:start] + self.token_probabilities[stop:],
            stop_probability=self.stop_probability if stop < len(self.tokens) else None,
        )
