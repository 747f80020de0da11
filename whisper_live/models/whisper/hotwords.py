"""Puts hotwords into Whisper's prompt. `recognition/terms.py` corrects the text towards a list of any length."""

from collections.abc import Sequence

from whisper_live.models.whisper.vocabulary import Vocabulary
from whisper_live.recognition.hotwords import in_quotes
from whisper_live.recognition.terms import term_list

MAX_PROMPT_TOKENS = 160
"""For the hotwords and the user's prompt together."""


def prompt_tokens(hotwords: str, prompt: str, vocabulary: Vocabulary, all_terms: bool = True) -> tuple[int, ...]:
    """The hotwords and then the end of the user's prompt, in at most MAX_PROMPT_TOKENS.

    Without `all_terms`, or if they do not fit, only the terms that the search cannot correct go into the prompt.
    """
    terms, room = term_list(hotwords), _room(prompt, vocabulary)
    fits = all_terms and len(_leading(terms.terms, room, vocabulary)) == len(terms.terms)
    chosen = terms.terms if fits else _leading(terms.unspaced, room, vocabulary)
    # After a list that does not end as a sentence does, the model takes the speech for more of it, and misreads it.
    tokens, rest = _encode(", ".join(chosen) + "." * bool(chosen), vocabulary), _encode(prompt, vocabulary)
    return tokens + rest[max(0, len(tokens) + len(rest) - MAX_PROMPT_TOKENS) :]


def supported_hotwords(hotwords: str, prompt: str, vocabulary: Vocabulary, corrects: bool) -> tuple[str, str | None]:
    """The hotwords that will take effect, and a warning if some will not.

    `corrects` says that the backend uses the step loop (`Capabilities.checks_drafts`). If not, only the prompt helps.
    """
    terms = term_list(hotwords)
    prompted = terms.unspaced if corrects else terms.terms
    kept = _leading(prompted, _room(prompt, vocabulary), vocabulary)
    warnings = [terms.warning] if terms.warning else []
    if dropped := set(prompted[len(kept) :]):
        kind = "hotwords in scripts without spaces" if corrects else "hotwords on the faster_whisper backend"
        count = f"{len(kept)} of {len(prompted)}"
        warnings.append(f"Only the first {count} {kind} are used, because they must fit in the prompt")
        used = [term for term in terms.terms if term not in dropped]
        hotwords = ", ".join(f"{in_quotes(term)}:{terms.weights[term]:f}" for term in used)
    return hotwords, ". ".join(warnings) or None


def _room(prompt: str, vocabulary: Vocabulary) -> int:
    """How many of the prompt's tokens hotwords may take. The user's own prompt keeps up to half."""
    return MAX_PROMPT_TOKENS - min(len(_encode(prompt, vocabulary)), MAX_PROMPT_TOKENS // 2)


def _leading(terms: Sequence[str], room: int, vocabulary: Vocabulary) -> Sequence[str]:
    """As many of the first terms as fit in `room` tokens, each with the mark after it."""
    for count, term in enumerate(terms):
        room -= len(_encode(term, vocabulary)) + 1
        if room < 0:
            return terms[:count]
    return terms


def _encode(text: str, vocabulary: Vocabulary) -> tuple[int, ...]:
    return vocabulary.encode(f" {text.strip()}") if text.strip() else ()
