"""Decides what to decode next of a recording or a backlog: packed windows, many of them in flight at once."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from whisper_live.recognition.requests import Evidence, Hypothesis
from whisper_live.recognition.rules import Rule, Rules
from whisper_live.recognition.sentences import ends_sentence
from whisper_live.session.backlog import Backlog
from whisper_live.session.committer import Committer
from whisper_live.session.context import LanguageTracker
from whisper_live.session.packs import groups, halves
from whisper_live.session.planner import Pass, RequestBuilder
from whisper_live.session.utterance import Utterance


@dataclass(frozen=True, slots=True)
class RecordingPlanner:
    """Keeps up to `windows` finals in flight, and divides the text of each among its utterances."""

    windows: int
    live: bool
    """Whether the audio is the backlog of a live stream, whose first window does not wait to be full."""
    backlog: Backlog
    builder: RequestBuilder
    language: LanguageTracker
    committer: Committer
    rules: Rules

    def plan(self, finals: Sequence[Pass], left_over: Utterance | None, floor_sample: int, ended: bool) -> list[Pass]:
        """The finals to start after these undelivered ones. Until the language is known, they run one at a time."""
        independent = self.language.current or self.language.per_turn
        room = self.windows - sum(each.hypothesis is None for each in finals) if independent else int(not finals)
        new: list[Pass] = []
        while len(new) < room:
            follows = not finals and not new
            # Where unbroken speech was cut, a recording does not wait to learn which words are final. It overlaps.
            lead = left_over if follows and self.committer.stable else self.backlog.overlap
            # A recording waits for a full window, and so gets the same text however fast it comes.
            only_full = not ended and not (self.live and follows)
            if not (pack := self.backlog.take_pack(lead, floor_sample, only_full)):
                break
            new.append(self.builder.file_final(pack, follows))
        return new

    def unpack(self, packed: Pass, hypothesis: Hypothesis, follows: bool) -> list[Pass]:
        """Replace a packed final with an answered one for each utterance, and new ones for what is in doubt."""
        texts, pack = packed.texts(), packed.pack

        def answered(at: int) -> Pass:
            text, forced = texts[at], 0 if at else packed.forced
            part = replace(hypothesis, text=text.text, words=text.words, tokens=())
            if at < len(pack) - 1:
                part = replace(part, full_stop_probability=float(ends_sentence(text.text)))
            return Pass(packed.request, [text.utterance], forced, text.utterance.start_sample, part)

        def again(group: range) -> Pass:
            final = self.builder.file_final(pack[group.start : group.stop], follows and not group.start)
            # A group may be too short to show its language, and what got no words may be a noise.
            heard = not hypothesis.reliable or final.forced or any(texts[at].words for at in group)
            final.request = replace(
                final.request,
                kind=packed.kind,
                expected_language=hypothesis.language,
                evidence=final.request.evidence if heard else min(final.request.evidence, Evidence.WEAK),
            )
            return final

        finals: list[Pass] = []
        failed = not hypothesis.reliable and self.rules.fire(Rule.PACK_FAILED)
        for group, in_doubt in halves(pack) if failed else groups(texts, bool(packed.forced), self.rules):
            finals += [again(group)] if in_doubt else map(answered, group)
        return finals
