"""Greedy and beam search, as generators that yield decoder inputs and are sent their scores. They use no device."""

import math
from collections.abc import Generator, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np
import numpy.typing as npt

from whisper_live.backends.steps.runner import MAX_BEAM_SIZE, DecoderInput, Slot, probed_tokens, row_count
from whisper_live.models.whisper.endings import Ranking, ranked_stop_probability
from whisper_live.models.whisper.job import Job, Output
from whisper_live.models.whisper.vocabulary import Vocabulary
from whisper_live.recognition.terms import Candidate, term_list

Answer: TypeAlias = tuple[list[list[int]], list[list[float]], npt.NDArray[np.floating] | None]
"""One search's part of the Scores: its tokens, their log-probabilities, and its probe if it asked for one."""

HOPELESS_LOGPROB = 5.0
"""A beam whose log-probability is this far below the best one's is dropped."""
_REJOIN_TOKENS = 6
"""After the text departs from its draft, this many draft tokens are searched for a place to rejoin it."""
_FOLLOWING_TOKENS = 2
"""A hotword is scored with this many tokens after it, which shows whether it covers the same sound as the original."""


class Text(NamedTuple):
    logprob: float
    """The sum of `logprobs`, plus the end token's if the text has ended."""
    tokens: tuple[int, ...]
    logprobs: tuple[float, ...]
    rankings: Sequence[Ranking] = ()
    """With `weigh_ending`: one for each token, and one for the end token if the text has ended."""

    @property
    def mean_logprob(self) -> float:
        return self.logprob / (len(self.tokens) + 1)


Search: TypeAlias = Generator[list[DecoderInput[Slot]], Answer, Output]


def search(job: Job, slot: Slot, vocabulary: Vocabulary) -> Search[Slot]:
    first_probed = probed_tokens(vocabulary).start
    language, language_probability = job.languages[0] if job.languages else None, 1.0
    if len(job.languages) > 1:
        *_, probe = yield [DecoderInput(slot, (vocabulary.start,), 0, scored=0, probe=0)]
        assert probe is not None
        logprobs = probe[np.subtract(job.languages, first_probed)]
        language = job.languages[logprobs.argmax()]
        language_probability = 1 / float(np.exp(logprobs - logprobs.max()).sum())

    forced, width = job.forced_tokens(language), row_count(job)
    draft = () if width > 1 else job.draft[: job.max_tokens - 1]
    first = DecoderInput(slot, (*forced, *draft), 0, scored=len(draft) + 1, probe=len(job.head) - 1)
    first.candidates = width + 1 if width > 1 else _greedy_candidates(job)
    first.suppress_first = job.goes_on or not job.prefix
    answer = yield [first]
    assert answer[2] is not None
    no_speech_probability = math.exp(answer[2][vocabulary.no_speech - first_probed])
    if width > 1:
        text = yield from _beam(job, slot, len(forced), answer, vocabulary.end)
    else:
        text = yield from _greedy(job, slot, len(forced), answer, vocabulary.end, draft)
    has_ended = len(text.rankings) > len(text.tokens)
    stop_probability = ranked_stop_probability(text.tokens, text.rankings, vocabulary) if has_ended else None
    tokens, token_logprobs = text.tokens, text.logprobs
    if job.hotwords and 0 < len(tokens) < job.max_tokens:
        tokens, token_logprobs = yield from _correct_hotwords(job, slot, forced, text, vocabulary)
    return Output(
        tokens,
        text.mean_logprob,  # Without the hotwords. An unlikely one could get real speech dropped as invented.
        no_speech_probability,
        language,
        language_probability,
        token_probabilities=tuple(map(math.exp, token_logprobs)),
        stop_probability=stop_probability,
    )


def _greedy_candidates(job: Job) -> int:
    return MAX_BEAM_SIZE + 1 if job.weigh_ending else 1


def _greedy(
    job: Job, slot: Slot, offset: int, answer: Answer, end: int, draft: Sequence[int]
) -> Generator[list[DecoderInput[Slot]], Answer, Text]:
    """Decode greedily, checking many draft tokens in each call. The result is the same as without a draft."""
    tokens: list[int] = []
    logprobs: list[float] = []
    rankings: list[Ranking] = []
    guess, guessed_from, used, candidates = draft, 0, 0, _greedy_candidates(job)
    while True:
        for at, ranking in enumerate(answer[0]):
            token, logprob = ranking[0], answer[1][at][0]
            if candidates > 1:
                rankings.append((ranking[:candidates], answer[1][at][:candidates]))
            if token == end:
                return Text(sum(logprobs) + logprob, tuple(tokens), tuple(logprobs), rankings)
            tokens.append(token)
            logprobs.append(logprob)
            if at == len(guess) or token != guess[at]:
                used = guessed_from + at if at else used
                break
        if len(tokens) >= job.max_tokens:
            return Text(sum(logprobs), tuple(tokens), tuple(logprobs))
        # More audio often changes a word or a comma, and leaves what follows as it was.
        guess = ()
        if token in draft[used : used + _REJOIN_TOKENS]:
            guessed_from = draft.index(token, used) + 1
            guess = draft[guessed_from:][: job.max_tokens - len(tokens) - 1]
        answer = yield [DecoderInput(slot, (token, *guess), offset + len(tokens) - 1, len(guess) + 1, candidates)]


def _beam(
    job: Job, slot: Slot, offset: int, answer: Answer, end: int
) -> Generator[list[DecoderInput[Slot]], Answer, Text]:
    """Beam search. Among the texts that end, the one with the best mean log-probability wins."""
    width = row_count(job)
    beams = {0: Text(0.0, (), ())}
    cached: dict[int, tuple[int, ...]] = {}  # The tokens in each row's cache, even after its beam was dropped.
    ended: list[Text] = []
    while True:
        options = [
            (beam.logprob + logprob, row, token, logprob)
            for (row, beam), tokens, logprobs in zip(beams.items(), answer[0], answer[1], strict=True)
            for token, logprob in zip(tokens[: width + 1], logprobs, strict=False)
        ]
        options.sort(reverse=True)
        if job.weigh_ending:
            for (row, beam), tokens, logprobs in zip(beams.items(), answer[0], answer[1], strict=True):
                beams[row] = beam._replace(rankings=(*beam.rankings, (tokens[: width + 1], logprobs[: width + 1])))
        best = max(ended, key=lambda text: text.mean_logprob, default=None)
        floor = max(options[0][0], best.logprob if best else -math.inf) - HOPELESS_LOGPROB
        children: list[tuple[int, Text]] = []
        for total, row, token, logprob in options:
            parent = beams[row]
            # Sums fall with length, so the top beam is kept for as long as its mean beats the best ended text's.
            leads = best is not None and total == options[0][0] and total / (len(parent.tokens) + 1) > best.mean_logprob
            if len(children) == width or (total < floor and not leads):
                break
            if token == end:
                ended.append(parent._replace(logprob=total))
            else:
                child = Text(total, (*parent.tokens, token), (*parent.logprobs, logprob), parent.rankings)
                children.append((row, child))
        if not children or len(ended) >= width or len(children[0][1].tokens) >= job.max_tokens:
            cut_off = [text for _, text in children if len(text.tokens) >= job.max_tokens]
            return max(ended or cut_off or beams.values(), key=lambda text: text.mean_logprob)

        # A parent's best child stays in its row. The others move to rows whose beams have no child.
        free = sorted(set(range(width)) - {row for row, _ in children}, reverse=True)
        beams, reads = {}, []
        for source, text in children:
            row, fork = source, None
            if source in beams:
                row = free.pop()
                fork = source, offset + common_length(cached[row], text.tokens[:-1]) if row in cached else 0
            beams[row], cached[row] = text, text.tokens
            reads.append(DecoderInput(slot, text.tokens[-1:], offset + len(text.tokens) - 1, 1, width + 1, row, fork))
        answer = yield reads


def _correct_hotwords(
    job: Job, slot: Slot, forced: Sequence[int], text: Text, vocabulary: Vocabulary
) -> Generator[list[DecoderInput[Slot]], Answer, tuple[tuple[int, ...], tuple[float, ...]]]:
    """Replace words by the hotwords that they sound like, where the model finds those nearly as likely.

    Returns the tokens, and the model's own log-probabilities: a bonus only decides between the two spellings.
    """
    tokens, logprobs = [*text.tokens, vocabulary.end], [*text.logprobs, text.logprob - sum(text.logprobs)]
    cached = len(text.tokens) if row_count(job) == 1 else 0  # How much of the text row 0 is known to hold.
    prompt = vocabulary.decode(job.head)
    candidates = term_list(job.hotwords).candidates(text.tokens, text.logprobs, vocabulary, job.prefix, prompt)
    winners: list[tuple[float, Candidate, Sequence[float]]] = []
    # Scoring a candidate overwrites the row from its start on, so the last goes first.
    for candidate in sorted(candidates, reverse=True):
        start, stop, term, bonus = candidate
        targets = (*term, *tokens[stop : stop + _FOLLOWING_TOKENS])
        if term == text.tokens[start:stop]:
            winners.append((bonus, candidate, logprobs[start:stop]))
        elif start + len(targets) <= job.max_tokens:
            first = len(forced) + min(cached, start) - 1
            read = DecoderInput(slot, [*forced, *tokens[:start], *targets[:-1]][first:], first, len(targets))
            read.targets, read.suppress_first = targets, not start and not job.prefix
            scores = [ranking[0] for ranking in (yield [read])[1]]
            cached = start
            if (gain := bonus + sum(scores) - sum(logprobs[start : stop + _FOLLOWING_TOKENS])) > 0:
                winners.append((gain, candidate, scores[: len(term)]))

    chosen: list[tuple[Candidate, Sequence[float]]] = []
    length = len(text.tokens)
    for _, candidate, term_logprobs in sorted(winners, reverse=True):
        growth = len(candidate.tokens) - (candidate.stop - candidate.start)
        overlaps = any(other.start < candidate.stop and candidate.start < other.stop for other, _ in chosen)
        if not overlaps and length + growth < job.max_tokens:
            chosen.append((candidate, term_logprobs))
            length += growth
    for (start, stop, term, _), term_logprobs in sorted(chosen, reverse=True):
        tokens[start:stop], logprobs[start:stop] = term, term_logprobs
    return tuple(tokens[:-1]), tuple(logprobs[:-1])


def common_length(some: Sequence[int], others: Sequence[int]) -> int:
    pairs = zip(some, others, strict=False)
    return next((at for at, (one, other) in enumerate(pairs) if one != other), min(len(some), len(others)))
