"""The filters on a pass's text. Each returns the output without what it distrusts. `attempts.py` gives their order."""

import re
import unicodedata
from dataclasses import replace

from whisper_live.audio import to_samples
from whisper_live.models.whisper import checks
from whisper_live.models.whisper.alignment import whole_characters
from whisper_live.models.whisper.checks import Attempt
from whisper_live.models.whisper.job import Output
from whisper_live.recognition.languages import UNSPACED_LANGUAGES
from whisper_live.recognition.requests import Evidence
from whisper_live.recognition.sentences import STOPS

_NO_SPEECH_PROBABILITY = 0.6
"""Above this, the model doubts that there is speech. Turbo never does, whatever it hears."""
_STOCK_PHRASE_TOKENS = 5
"""What the model makes of noise is nearly always a phrase of at most this many tokens, such as "Thank you"."""
_SHORT_SOUND_SAMPLES = to_samples(3.5)
"""A sound of at most this length is judged by its text alone."""
_SHORT_SOUND_LOGPROBS = {Evidence.WEAK: -0.65, Evidence.CLEAR: -1.5}
"""By the detector's evidence: the least mean log-probability of a short sound's text."""
_GUESS_PROBABILITY = 0.15
"""A partial holds back its last words from one that is less likely than this."""
_GUESSED_WORDS = 2
"""How many of a partial's last words may be held back."""
_WORD_ENDING = re.compile(r"['\u2019]?[a-z]{0,3}")
"""Such as "ing" or "'s"."""
_UNHEARD = (to_samples(0.27), 0.5), (to_samples(0.12), 0.8)
"""A word was not spoken if it begins this close to the end of the audio, and is less likely than this."""
_PAUSE_SAMPLES = to_samples(0.08)
"""The end of the audio that is examined for a pause."""
_LEVEL_SAMPLES = to_samples(2)
"""The end of the audio over which the level of speech is measured."""
_PAUSE_LEVEL_SHARE = 0.3
"""The audio ends in a pause if its last _PAUSE_SAMPLES have at most this share of the level of speech."""
_PUNCTUATION = STOPS + ",;:\u060c\u3001\uff0c"


def is_spaced(attempt: Attempt) -> bool:
    """Whether the text has spaces between its words."""
    return attempt.language not in UNSPACED_LANGUAGES or attempt.vocabulary.translate in attempt.job.tail


def without_echo(attempt: Attempt) -> Output:
    """Drop an echo that is aligned with no sound. If it has some, the words before it have wrong times, so it stays."""
    output, echo = attempt.output, checks.echo(attempt)
    if echo and len(attempt.request.samples) - output.token_starts[echo.start] <= checks.TOKEN_SAMPLES:
        return output.without(echo)
    return output


def without_stutter(attempt: Attempt) -> Output:
    """Drop the text from where it first repeats a few tokens."""
    prefix, output = attempt.job.prefix, attempt.output
    at = checks.find_stutter(prefix + output.tokens, len(prefix), attempt.language)
    return output if at is None else output.without(range(at - len(prefix), len(output.tokens)))


def without_guess(attempt: Attempt) -> Output:
    """Drop unlikely last words. The audio may end within a word, and the model then guesses at it."""
    output, vocabulary = attempt.output, attempt.vocabulary
    starts = [at for at, token in enumerate(output.tokens) if vocabulary.decode([token]).startswith(" ")]
    for start in starts[-_GUESSED_WORDS:]:
        spoken = [
            probability
            for token, probability in zip(output.tokens[start:], output.token_probabilities[start:], strict=False)
            if vocabulary.decode([token]).strip(_PUNCTUATION + "-")
        ]
        if min(spoken, default=1) < _GUESS_PROBABILITY and (start == starts[-1] or spoken[0] < _GUESS_PROBABILITY):
            return output.without(range(start, len(output.tokens)))
    return output


def without_hallucination(attempt: Attempt) -> Output:
    """Drop a text that the model made up from noise, or that is only punctuation."""
    request, output = attempt.request, attempt.output
    no_speech = output.no_speech_probability > _NO_SPEECH_PROBABILITY
    unlikely = output.mean_logprob < checks.UNLIKELY_LOGPROB
    if request.evidence is Evidence.NONE:
        invented = no_speech or unlikely or len(set(output.tokens)) <= _STOCK_PHRASE_TOKENS
    else:
        # The words that continue clear speech may be few and hard, so the prefix counts as a part of their sound.
        sound = len(request.samples) - (0 if request.evidence is Evidence.CLEAR else request.prefix_samples)
        doubted = sound <= _SHORT_SOUND_SAMPLES and output.mean_logprob < _SHORT_SOUND_LOGPROBS[request.evidence]
        invented = (no_speech and unlikely) or doubted
    return replace(output, tokens=()) if invented or not attempt.has_words else output


def without_loops(attempt: Attempt) -> Output:
    """Keep one round of each loop, unless the attempt is reliable: its repeats were then really spoken."""
    output, ran_on = attempt.output, attempt.ran_out
    while not attempt.reliable and (loop := checks.find_loop(output.tokens, ran_on)):
        ran_on = ran_on and loop.stop < len(output.tokens)
        output = output.without(loop)
    return output


def without_prefix_ending(attempt: Attempt) -> Output:
    """Drop the punctuation, vowel mark or ending that the model adds to the prefix's last word, which cannot change."""
    output, vocabulary = attempt.output, attempt.vocabulary
    if not attempt.job.prefix:
        return output
    for text, count in whole_characters(attempt.output.tokens, vocabulary):
        if text.strip(_PUNCTUATION) and not unicodedata.category(text.lstrip(" ")[:1] or " ").startswith("M"):
            break
        output = attempt.output.without(range(count))
    if not is_spaced(attempt) or not output.tokens or (first := vocabulary.decode(output.tokens[:1])).startswith(" "):
        return output
    if _WORD_ENDING.fullmatch(first) and vocabulary.decode(output.tokens[1:2])[:1] in " " + _PUNCTUATION:
        return without_prefix_ending(replace(attempt, output=output.without(range(1))))
    return replace(
        output,
        tokens=(*vocabulary.encode(" "), *output.tokens),
        token_starts=output.token_starts[:1] + output.token_starts,
        token_probabilities=output.token_probabilities[:1] + output.token_probabilities,
    )


def without_unheard_end(attempt: Attempt) -> Output:
    """Drop the words with which the model completes a sentence that the speaker has left open.

    No sound is left for them, so alignment crowds them into the last moment. It does the same to spoken words when it
    fails, but then it gives their sound to the token before them. The first word stays: it may be a short answer.
    """
    output, vocabulary = attempt.output, attempt.vocabulary
    if not is_spaced(attempt) or vocabulary.translate in attempt.job.tail:  # A translation does not follow the sound.
        return output
    starts, samples = output.token_starts, attempt.request.samples
    for at in range(1, len(starts) - 1):
        left, probability = len(samples) - starts[at], output.token_probabilities[at]
        unheard = any(left <= most and probability < least for most, least in _UNHEARD)
        if unheard and vocabulary.decode(output.tokens[at : at + 1]).startswith(" "):
            misaligned = starts[at] - starts[at - 1] > checks.TOKEN_SAMPLES
            speaks_on = samples[-_PAUSE_SAMPLES:].std() > _PAUSE_LEVEL_SHARE * samples[-_LEVEL_SAMPLES:].std()
            return output if misaligned or speaks_on else output.without(range(at, len(output.tokens)))
    return output
