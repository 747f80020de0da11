"""Turns a request into a hypothesis: runs a first pass, checks it, retries it if it has a fault, and filters its text.

Three tables hold the rules: the checks, the retries for each fault, and the filters.
"""

from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

from whisper_live.audio import to_seconds
from whisper_live.models.family import Family
from whisper_live.models.whisper import checks, coverage, filters
from whisper_live.models.whisper.alignment import BROKEN_CHARACTER, timed_words
from whisper_live.models.whisper.checks import Attempt
from whisper_live.models.whisper.endings import full_stop_probability
from whisper_live.models.whisper.job import Job, Output
from whisper_live.models.whisper.planning import head_for, job_for
from whisper_live.models.whisper.vocabulary import Vocabulary
from whisper_live.recognition.chinese import pieces_in_script
from whisper_live.recognition.languages import SURE_LANGUAGE_S
from whisper_live.recognition.requests import Capabilities, Evidence, Hypothesis, Kind, Request, Word
from whisper_live.recognition.rules import Rule, Rules
from whisper_live.recognition.terms import term_list
from whisper_live.recognition.text import plain

Attempts: TypeAlias = Generator[Job, Output, Hypothesis]
_Tries: TypeAlias = Generator[Job, Output, Attempt]

CHECKS: dict[Rule, Callable[[Attempt], object]] = {
    Rule.LOOP: checks.loops,
    Rule.ECHO: checks.echo,
    Rule.MISCOUNT: checks.may_be_miscounted,
    Rule.GAP: lambda attempt: coverage.gap_in(attempt) is not None,
}
"""The test for each fault. GAP is checked last, on the attempt that the other faults' retries have left."""

RETRIES: dict[Rule, tuple[Rule, ...]] = {
    Rule.LOOP: (Rule.FULL_WINDOW, Rule.NO_CONTEXT, Rule.REAL_REPEAT),
    Rule.ECHO: (Rule.FULL_WINDOW, Rule.NO_CONTEXT, Rule.REAL_REPEAT),
    Rule.MISCOUNT: (Rule.RECOUNT,),
    Rule.GAP: (Rule.GAP_RESUME, Rule.GAP_NO_PROMPT, Rule.GAP_HALVES, Rule.GAP_FULL_WINDOW),
}
"""What to try for each fault, in order, until an attempt is reliable. A gap gets only the first retry that suits it."""

FILTERS: dict[Rule, Callable[[Attempt], Output]] = {
    Rule.TRIM_ECHO: filters.without_echo,
    Rule.TRIM_STUTTER: filters.without_stutter,
    Rule.TRIM_GUESS: filters.without_guess,
    Rule.HALLUCINATION: filters.without_hallucination,
    Rule.TRIM_LOOP: filters.without_loops,
    Rule.PREFIX_ENDING: filters.without_prefix_ending,
    Rule.UNHEARD_END: filters.without_unheard_end,
}
_TRIMS = {Kind.PARTIAL: (Rule.TRIM_STUTTER, Rule.TRIM_GUESS), Kind.COMMIT: (Rule.TRIM_ECHO,)}
"""The filters for a pass over an open utterance, before its checks. The next pass reads anew what they take away."""
_LAST_FILTERS = Rule.HALLUCINATION, Rule.TRIM_LOOP, Rule.PREFIX_ENDING, Rule.UNHEARD_END
"""Every text passes through these, in this order."""

_SECOND_OPINION_LOGPROB = -0.8
"""The text of sound that the voice detector rejected must be at least this likely."""
_CUE_TOKENS = 3
"""The model completes a stock phrase from this many of its tokens, whatever the sound."""
_MAX_REREADINGS = 4
"""How often the same audio may be decoded again because speech in it got no words."""


def attempts(request: Request, model: Family[Vocabulary]) -> Attempts:
    """Yield jobs, and be sent the output of each, until one is good enough or none is left to try."""
    reader = _Reader(model.vocabulary, model.capabilities, model.full_window, model.rules)
    if request.kind is Kind.PARTIAL:
        return reader.partial(request)
    return reader.second_opinion(request) if request.second_opinion else reader.covered(request, _MAX_REREADINGS)


@dataclass(frozen=True, slots=True)
class _Reader:
    """Applies the tables to requests."""

    vocabulary: Vocabulary
    capabilities: Capabilities
    full_window: bool
    """Whether even a first pass gets a full window."""
    rules: Rules

    def partial(self, request: Request) -> Attempts:
        attempt = yield from self._attempt(request)
        return self._hypothesis(self._checked(self._filtered(attempt, _TRIMS[Kind.PARTIAL])))

    def covered(self, request: Request, rereadings: int) -> Attempts:
        """Decode the request, and then decode again any of its speech that got no words."""
        first = yield from self._first_attempt(request)
        best = yield from self._with_terms((yield from self._mended(first)))
        hypothesis = self._hypothesis(best, skipped_samples=len(request.samples) - len(best.request.samples))
        hypothesis = replace(hypothesis, language_probability=first.output.language_probability)  # Retries detect none.
        # The word times of a failed pass may be wrong, so only a final, which must give text, builds on them.
        usable = best.reliable or (request.retry and request.kind.is_final)
        if not (rereadings and usable) or request.evidence is Evidence.NONE or not self._fault(best, [Rule.GAP]):
            return hypothesis

        request = replace(request, expected_language=hypothesis.language, retry=True)
        whole_words = hypothesis.words[:-1] if best.ran_out else hypothesis.words
        for rule in RETRIES[Rule.GAP]:
            if (rereading := coverage.rereading(rule, request, best, whole_words)) and self.rules.fire(rule):
                again = yield from self._reread(request, hypothesis, *rereading, rereadings - 1)
                # Where the gap was only a drawn-out word, one more token is that word again or another spelling.
                before, after = (len(self.vocabulary.encode(plain(each.text))) for each in (hypothesis, again))
                if after <= before + (0 if best.ran_out else 1) and self.rules.fire(Rule.GAP_NO_GAIN):
                    return hypothesis
                return replace(again, tokens=self.vocabulary.encode(again.text))
        return hypothesis

    def second_opinion(self, request: Request) -> Attempts:
        """Decode sound that the voice detector rejected, in one greedy pass. Keep only text that comes from the sound.

        The model is sure of the stock phrases that it invents for music, such as a subtitler's credit. As a control, we
        decode the audio reversed, forcing the first _CUE_TOKENS. If the same text comes, it was invented.
        """
        languages = (request.expected_language,) if request.expected_language else request.languages
        alone = replace(coverage.without_context(request), languages=languages, beam_size=1)
        first = self._checked((yield from self._attempt(alone)))
        hypothesis = self._hypothesis(first, skipped_samples=request.prefix_samples)
        job, output = first.job, first.output
        if hypothesis.text and first.reliable and output.mean_logprob >= _SECOND_OPINION_LOGPROB:
            opening, rest = output.tokens[:_CUE_TOKENS], output.tokens[_CUE_TOKENS:]
            backwards = yield replace(
                job,
                samples=job.samples[::-1].copy(),
                languages=job.languages if output.language is None else (output.language,),
                prefix=opening,
                max_tokens=len(rest),
                align=False,
            )
            if len(set(rest) - set(backwards.tokens)) > len(set(rest)) / 2 or not self.rules.fire(Rule.REVERSED_AUDIO):
                return hypothesis
        return Hypothesis("", language=hypothesis.language)

    def _attempt(self, request: Request, full_window: bool = False, **changes: Any) -> _Tries:
        job = replace(job_for(request, self.vocabulary, self.capabilities, full_window or self.full_window), **changes)
        return Attempt(request, job, (yield job), self.vocabulary)

    def _first_attempt(self, request: Request) -> _Tries:
        """Decode the request in the right language. In a short window, a word or two often pass for another one."""
        if len(request.languages) == 1 or not self.vocabulary.multilingual:
            return (yield from self._attempt(request))
        new, fire = coverage.without_context(request), self.rules.fire
        short = to_seconds(len(new.samples)) < SURE_LANGUAGE_S
        if not request.expected_language:
            sparse = 0 < to_seconds(sum(map(len, request.voiced))) < SURE_LANGUAGE_S
            return (yield from self._attempt(request, (short or sparse) and fire(Rule.SHORT_LANGUAGE)))

        if not short:
            expected = self.vocabulary.language_tokens.get(request.expected_language)
            if request.prefix:  # The earlier speech would outweigh the new.
                probe = yield from self._attempt(new, max_tokens=1, beam_size=1, align=False)
            elif (probe := (yield from self._attempt(request))).output.language == expected:
                return probe
            if probe.output.language != expected and probe.sure_of_language:
                other = yield from self._attempt(new, full_window=fire(Rule.LANGUAGE_CHANGE))
                if other.output.language != expected and other.sure_of_language:
                    return other
        return (yield from self._attempt(replace(request, languages=(request.expected_language,))))

    def _mended(self, first: Attempt) -> _Tries:
        """Find an attempt's first fault, and try the retries for it."""
        first = replace(first, request=replace(first.request, languages=(first.language,)))
        request, final = first.request, first.request.kind.is_final
        first = self._filtered(first, _TRIMS.get(request.kind, ()))
        fault = self._fault(first, [Rule.LOOP, Rule.ECHO])
        best = first = replace(first, reliable=not fault)
        # A commit pass that failed is not worth a retry, because the next one covers its audio.
        if request.evidence is Evidence.NONE or not request.retry or (fault and not final):
            return first
        fault = fault or self._fault(first, [Rule.MISCOUNT])
        for rule in RETRIES[fault] if fault else ():
            if (best := (yield from self._retry(rule, first, best))).reliable:
                break
        return best

    def _with_terms(self, first: Attempt) -> _Tries:
        """Decode again with the hotwords in the prompt, if they were not. Keep that text if it has some, and no fewer.

        Nothing in the first text shows which windows need this: a missed term looks like any doubtful word.
        """
        request, terms = first.request, term_list(first.request.hotwords)
        head = head_for(request, self.vocabulary, all_terms=True)
        if head == first.job.head or not first.reliable or not self.rules.fire(Rule.TERM_PROMPT):
            return first
        again = yield from self._attempt(request, first.in_full_window, head=head)
        better = terms.count_in(again.text) >= max(1, terms.count_in(first.text))
        return again if better and not self._fault(again, [Rule.LOOP, Rule.ECHO]) else first

    def _retry(self, rule: Rule, first: Attempt, best: Attempt) -> _Tries:
        """The best attempt after this retry. A retry that does not suit the first attempt leaves `best` as it is."""
        request, fire = first.request, self.rules.fire
        match rule:
            case Rule.RECOUNT if fire(rule):
                # Among repeats, a beam favours the text that ends too soon.
                counted = self._checked((yield from self._attempt(request, full_window=True, beam_size=1)))
                return counted if counted.reliable and counted.has_words else best
            case Rule.FULL_WINDOW if first.job.prefix and not first.in_full_window and fire(rule):
                # The context stays, because the word at a cut can be lost without it.
                again = yield from self._attempt(request, full_window=not request.hurried, past=None)
                full = self._checked(again, [Rule.LOOP, Rule.ECHO])
                return full if full.reliable and full.has_words else best
            case Rule.NO_CONTEXT if (request.prefix or request.history or not first.in_full_window) and fire(rule):
                # This is how the model was trained to decode.
                alone = coverage.without_context(request)
                return self._checked((yield from self._attempt(alone, full_window=not request.hurried)))
            case Rule.REAL_REPEAT if best is not first and not first.in_full_window:
                # A loop's length is chance. If another window gives as many rounds, and both end, they were spoken.
                confirmed = len(best.output.tokens) == len(first.output.tokens) and not best.ran_out
                return replace(best, reliable=confirmed and fire(rule))
        return best

    def _reread(
        self, request: Request, first: Hypothesis, kept: Sequence[Word], parts: coverage.Parts, rereadings: int
    ) -> Attempts:
        """The words that are `kept` of the first hypothesis, followed by those of the parts."""
        again = replace(first, text="".join(word.text for word in kept), words=tuple(kept), reliable=True)
        for start, part in parts.items():
            heard = yield from replace(self, full_window=self.full_window or not part.hurried).covered(part, rereadings)
            if heard.mean_logprob < checks.UNLIKELY_LOGPROB and self.rules.fire(Rule.GAP_GUESS):
                continue  # The model is guessing, as it does at a laugh.
            trimmed = heard if part.prefix else coverage.without_overlap(request.prefix + again.text, heard)
            if trimmed is not heard and self.rules.fire(Rule.GAP_OVERLAP):
                heard = trimmed
            again = replace(
                again,
                text=again.text + heard.text,
                words=(*again.words, *(word.shifted(start) for word in heard.words)),
                mean_logprob=min(again.mean_logprob, heard.mean_logprob),
                full_stop_probability=heard.full_stop_probability,
                reliable=again.reliable and heard.reliable,
            )
        return again

    def _fault(self, attempt: Attempt, faults: Sequence[Rule]) -> Rule | None:
        """The first of these faults that the attempt has."""
        return next((rule for rule in faults if CHECKS[rule](attempt) and self.rules.fire(rule)), None)

    def _checked(self, attempt: Attempt, faults: Sequence[Rule] = (Rule.LOOP,)) -> Attempt:
        return replace(attempt, reliable=False) if self._fault(attempt, faults) else attempt

    def _filtered(self, attempt: Attempt, rules: Sequence[Rule]) -> Attempt:
        for rule in rules:
            if (output := FILTERS[rule](attempt)) != attempt.output and self.rules.fire(rule):
                attempt = replace(attempt, output=output)
        return attempt

    def _hypothesis(self, attempt: Attempt, skipped_samples: int = 0) -> Hypothesis:
        attempt = self._filtered(attempt, _LAST_FILTERS)
        request, output, language = attempt.request, attempt.output, attempt.language
        text = attempt.text.replace(BROKEN_CHARACTER, "")
        words = timed_words(output, self.vocabulary, filters.is_spaced(attempt)) if output.token_starts else ()
        if language == "zh" and request.chinese_script:
            texts = [word.text for word in words] or [text]
            _, *pieces = pieces_in_script([request.prefix, *texts], request.chinese_script)
            text = "".join(pieces)
            words = tuple(replace(word, text=new) for word, new in zip(words, pieces, strict=False))
        return Hypothesis(
            text=text,
            tokens=output.tokens,
            words=tuple(word.shifted(skipped_samples) for word in words),
            language=language,
            language_probability=output.language_probability,
            mean_logprob=output.mean_logprob,
            no_speech_probability=output.no_speech_probability,
            full_stop_probability=full_stop_probability(output, text),
            reliable=attempt.reliable,
            cache_is_full=output.cache_is_full,
        )
