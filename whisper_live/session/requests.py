"""Utterances to requests."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from whisper_live.audio import Samples, to_samples
from whisper_live.session.cutter import Utterance
from whisper_live.session.effort import DecodeBudget
from whisper_live.session.language import LanguageTracker
from whisper_live.session.memory import DecodeContext, Lead
from whisper_live.session.options import SessionOptions, Timing
from whisper_live.whisper.recognizer import Capabilities, Hypothesis, Priority, Request
from whisper_live.whisper.windows import FULL_WINDOW_S, PADDING_S

WINDOW_SAMPLES = to_samples(FULL_WINDOW_S - PADDING_S)
_BRIDGE_S = 2.5
"""The context after a cut in unbroken speech, at any load: without it, the word at the cut could be lost or doubled."""


@dataclass(eq=False, slots=True)
class Decode:
    """A request, and the utterances that it is for. They lie end to end in it, after its prefix."""

    request: Request
    pack: Sequence[Utterance]
    hypothesis: Hypothesis | None = None
    failures: int = 0


class RequestBuilder:
    """Makes a session's requests, from its options and what it has heard."""

    def __init__(
        self,
        options: SessionOptions,
        timing: Timing,
        capabilities: Capabilities,
        language: LanguageTracker,
        memory: DecodeContext,
    ) -> None:
        self._options = options
        self._timing = timing
        self._traits = capabilities
        self._language = language
        self._memory = memory
        self._prompt = " ".join(filter(None, (options.hotwords.strip(), options.prompt.strip())))
        self.splits_by_words = capabilities.word_times and not options.translate
        """Whether a text can be divided by time. The words of a translation come in another order."""

    def partial(self, utterance: Utterance, draft: tuple[int, ...]) -> Decode:
        # Prompts of differing lengths would keep a backend without a step loop from batching.
        with_history = self._traits.checks_drafts and self._language.settled
        request = Request(
            samples=utterance.samples,
            priority=Priority.PARTIAL,
            languages=self._language.candidates,
            translate=self._options.translate,
            prompt=self._prompt,
            history=self._memory.recall(0).history if with_history else "",
            draft=draft,
        )
        return Decode(request, [utterance])

    def final(
        self,
        pack: Sequence[Utterance],
        effort: DecodeBudget,
        bulk: bool = False,
        follows: bool = True,
        bridges: bool = False,
        draft: tuple[int, ...] = (),
    ) -> Decode:
        """`follows` says that all before the pack is final, and `bridges` that it begins in unbroken speech."""
        pieces: list[Samples] = [utterance.samples for utterance in pack]
        lead = Lead()
        if follows and self._language.settled:
            context_s = 0 if bulk else min(self._timing.context_s, effort.max_context_s)
            wanted = to_samples(max(context_s, _BRIDGE_S * bridges)) * self.splits_by_words
            lead = self._memory.recall(min(wanted, WINDOW_SAMPLES - sum(map(len, pieces))))
        divided = len(pack) > 1 or pack[-1].unbroken or (not bulk and effort.max_context_s > 0)
        request = Request(
            samples=np.concatenate([*(phrase.samples for phrase in lead.phrases), *pieces]),
            priority=Priority.FILE if bulk else Priority.FINAL,
            languages=self._language.candidates,
            translate=self._options.translate,
            prompt=self._prompt,
            history=lead.history,
            prefix="".join(phrase.text for phrase in lead.phrases),
            prefix_samples=sum(len(phrase.samples) for phrase in lead.phrases),
            draft=draft,
            beam_size=min(self._timing.beam_size, effort.max_beam_size, self._traits.max_beam_size),
            word_times=self._options.word_times or (divided and self.splits_by_words),
            retry=len(pack) == 1,
        )
        return Decode(request, pack)
