"""How likely the model finds it that a sentence ends after a text's last word."""

import math
from collections.abc import Sequence
from typing import TypeAlias

from whisper_live.models.whisper.job import Output
from whisper_live.models.whisper.vocabulary import Vocabulary
from whisper_live.recognition.sentences import ends_in_stop

Ranking: TypeAlias = tuple[Sequence[int], Sequence[float]]
"""The likeliest tokens at one position, and their log-probabilities."""

_LEAST_MASS = 0.05
"""If the end token leaves less probability than this, the rest says too little to be scaled up in full."""


def ranked_stop_probability(tokens: Sequence[int], rankings: Sequence[Ranking], vocabulary: Vocabulary) -> float | None:
    """Weigh all marks that end a sentence against a comma, a dash, dots or a further word.

    `rankings` has one for each token and one for the end token. That token counts for neither side, because the model
    also writes finished sentences without punctuation. Returns None if the last mark takes several tokens.
    """
    last = vocabulary.decode(tokens[-1:])
    if not tokens or (ends_in_stop(vocabulary.decode(tokens[-4:])) and not ends_in_stop(last)):
        return None
    ranking = rankings[-1] if last[-1:].isalnum() else rankings[-2]
    chances = {token: math.exp(logprob) for token, logprob in zip(*ranking, strict=True)}
    stop = sum(chance for token, chance in chances.items() if ends_in_stop(vocabulary.decode([token])))
    return min(1.0, stop / max(1 - chances.get(vocabulary.end, 0), _LEAST_MASS))


def full_stop_probability(output: Output, text: str) -> float:
    """The search's own figure if it has one. Otherwise it is estimated from the last mark's probability."""
    if text and output.stop_probability is not None:
        return output.stop_probability
    mark = (0.0, *output.token_probabilities)[-1] if ends_in_stop(text) else 0.0
    return mark / (mark + (1 - mark) / 2)  # About half of the rest goes to the end token and to other such marks.
