"""The names of the rules that mend what the model and the voice detector get wrong, and their switches and counters.

docs/architecture.md says what each rule does. `python -m benchmarks.simulation --ablate` measures what each is worth.
"""

from collections.abc import Callable
from dataclasses import dataclass
from enum import StrEnum, auto


class Rule(StrEnum):
    """A rule. Its value is its label in `/metrics`, and its name in the simulation."""

    # Checks, which name a fault of a pass.
    LOOP = auto()
    ECHO = auto()
    MISCOUNT = auto()
    GAP = auto()

    # Retries for those faults.
    FULL_WINDOW = auto()
    NO_CONTEXT = auto()
    REAL_REPEAT = auto()
    RECOUNT = auto()
    TERM_PROMPT = auto()
    GAP_RESUME = auto()
    GAP_NO_PROMPT = auto()
    GAP_HALVES = auto()
    GAP_FULL_WINDOW = auto()

    # Filters on the text.
    TRIM_ECHO = auto()
    TRIM_STUTTER = auto()
    TRIM_GUESS = auto()
    HALLUCINATION = auto()
    TRIM_LOOP = auto()
    PREFIX_ENDING = auto()
    UNHEARD_END = auto()
    GAP_GUESS = auto()
    GAP_OVERLAP = auto()
    GAP_NO_GAIN = auto()

    # Parakeet's own. It also has GAP, GAP_GUESS, UNHEARD_END and HALLUCINATION.
    GAP_IN_SILENCE = auto()
    GAP_ALONE = auto()
    GAP_IN_NOISE = auto()
    GAP_UNTIL_PAUSE = auto()
    GAP_DRAFT = auto()
    GAP_LEFT = auto()
    OPEN_STOP = auto()
    WRONG_SCRIPT = auto()

    # Choices of a request's first passes.
    SHORT_LANGUAGE = auto()
    LANGUAGE_CHANGE = auto()
    REVERSED_AUDIO = auto()

    # The joins of a packed window.
    PACK_NO_WORDS = auto()
    PACK_OPEN_JOIN = auto()
    PACK_CROSSING_WORD = auto()
    PACK_FAILED = auto()

    # Speech that the voice detector misses.
    SHORT_WORD = auto()
    MASKED_VOICE = auto()
    LEAD_IN = auto()
    REJECTED_SOUND = auto()

    # What is committed, and what is kept as context.
    WHOLE_NUMBER = auto()
    DIGIT_CONTEXT = auto()
    BABBLE_CONTEXT = auto()
    FALSE_STOP = auto()


@dataclass(frozen=True, slots=True)
class Rules:
    """Which rules are switched off, and where the others are counted. By default all are on, and none is counted."""

    without: frozenset[Rule] = frozenset()
    count: Callable[[Rule], object] | None = None

    def fire(self, rule: Rule) -> bool:
        """Count the rule and return True, unless it is switched off. Call this last, once its condition holds."""
        if rule in self.without:
            return False
        if self.count:
            self.count(rule)
        return True


ALL_RULES = Rules()
