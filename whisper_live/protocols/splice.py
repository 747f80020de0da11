"""Keeps the committed text of a partial when a new connection transcribes the same audio again."""

import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate, groupby

from rapidfuzz.distance import Levenshtein

from whisper_live.recognition.languages import UNSPACED_LANGUAGES
from whisper_live.recognition.text import letters, overlap_errors
from whisper_live.transcripts import Partial, Segment, Word

TURN_PAUSE_S = 0.3
"""The shortest pause that ends a turn. Committed text may hold later turns, so a turn's end passes only this much."""


class Splice:
    """Puts the committed text in place of the new connection's words for the same speech, until a final covers it.

    The audio is not cut after the committed words instead, because a cut in mid-speech can lose or double a word.
    """

    def __init__(self, shown: Partial) -> None:
        self.shown = shown
        """The latest partial that the reader has seen."""
        self._language = shown.segment.language
        """The language of the last committed words."""
        self._held: list[Segment] = []
        """The new finals so far, if they end within the committed text."""
        self._earlier_length = shown.committed
        """How much of the committed text is from the earlier connection."""
        self._shift: int | None = None
        """Once the new connection has committed more: how much longer the shown text is than its own."""

    def partial(self, new: Partial) -> Partial:
        """Return the partial to show in place of `new`."""
        heard = _joined([*self._held, new.segment])
        if self._shift is None:
            spliced, kept_length = self._spliced(heard)
        else:  # The place is known, since the new connection's committed text stays too. Aligning again could move it.
            rest, start = heard.text[self.shown.committed - self._shift :], min(heard.start, self.shown.segment.start)
            spliced, kept_length = replace(heard, text=self._committed + rest, start=start, words=()), len(rest)
        if kept_length:  # Until the new text passes the committed words, the old guess is the better one.
            held_length, shift = len(heard.text) - len(new.segment.text), len(spliced.text) - len(heard.text)
            committed, settled = (
                max(self.shown.committed, held_length + count + shift) for count in (new.committed, new.settled)
            )
            if committed > self.shown.committed:
                self._language, self._shift = heard.language, shift
            self.shown = Partial(spliced, settled, committed)
        return self.shown

    def final(self, new: Segment) -> list[Segment]:
        """Return the finals to report in place of `new`, one for each turn, or none if the next is needed as well."""
        self._held.append(new)
        heard = _joined(self._held)
        length = -1 if self._shift is None else len(heard.text) + self._shift
        if self._earlier_length <= length < self.shown.committed:
            # With speakers, several finals complete one partial. The later ones need no splice, and keep their labels.
            self.shown = Partial(replace(self.shown.segment, end=heard.end), length, length)
        if heard.end < self.shown.segment.end and len(self._split(heard.text)) < len(self._split(self._committed)):
            return []
        return self._turns(*self._spliced(heard))

    def unconfirmed_finals(self, with_words: bool) -> list[Segment]:
        """Return the committed text as finals, because the new connection has passed its audio without covering it."""
        heard = _joined(self._held) if self._held else replace(self.shown.segment, text="", words=())
        spliced, kept_length = self._spliced(heard)
        if with_words and not spliced.words:
            spliced = replace(spliced, words=self._timed(self._committed, (), spliced))
        return self._turns(spliced, kept_length)

    @property
    def _committed(self) -> str:
        return self.shown.segment.text[: self.shown.committed]

    def _spliced(self, heard: Segment) -> tuple[Segment, int]:
        """Return `heard` with the committed text at its start, and how many of its own characters follow that."""
        heard = replace(heard, start=min(heard.start, self.shown.segment.start))
        if heard.text.startswith(self._committed):
            return heard, len(heard.text) - len(self._committed)
        words = [word.text for word in heard.words] or self._split(heard.text)
        count = self._count_repeated(words, heard.language)
        rest = "".join(words[count:])
        if timed := heard.words:
            timed = (*self._timed(self._committed, timed[:count], replace(heard, end=timed[0].start)), *timed[count:])
        return replace(heard, text=self._committed + rest, words=timed), len(rest)

    def _turns(self, spliced: Segment, kept_length: int) -> list[Segment]:
        """Cut the result of `_spliced` where the speaker of the new finals changes."""
        heard = [_joined(list(finals)) for _, finals in groupby(self._held, lambda final: final.speaker)]
        if len(heard) < 2:
            return [spliced]
        turns, rest = [], spliced.text
        for at, turn in enumerate(heard):
            later = "".join(each.text for each in heard[at + 1 :])
            if len(later) <= kept_length or rest == turn.text + later:
                text = rest.removesuffix(later)
            else:
                text = self._share(rest[: len(rest) - kept_length], turn.text, later[: len(later) - kept_length])
            rest = rest[len(text) :]
            if text == turn.text:
                turns.append(turn)
            elif text:
                turns.append(replace(turn, text=text, words=turn.words and self._timed(text, turn.words, turn)))
        turns[0] = replace(turns[0], start=spliced.start)
        return [*turns[:-1], replace(turns[-1], end=spliced.end)]

    def _share(self, committed: str, turn: str, later: str) -> str:
        """The first words of `committed`, which stand for `turn`, whereas the others stand for `later`."""

        def misfit(cut: int) -> int:
            return Levenshtein.distance(turn, committed[:cut]) + Levenshtein.distance(later, committed[cut:])

        return committed[: min(accumulate(map(len, self._split(committed)), initial=0), key=misfit)]

    def _count_repeated(self, words: Sequence[str], language: str | None) -> int:
        """How many of the leading words stand for the committed text. The old guess at the next word is a hint."""
        old = self._split(self._committed)
        errors = overlap_errors(old, words, self._split(self.shown.segment.text[self.shown.committed :]))

        def misfit(count: int) -> tuple[int, int, int]:
            spelling = Levenshtein.distance(letters("".join(old)), letters("".join(words[:count])))
            return errors[count], spelling, abs(count - len(old))

        count = min(range(len(words) + 1), key=misfit)
        # Texts in two languages cannot be aligned, and dropping words by a guess would lose them.
        unlike = language != self._language and 2 * overlap_errors(old, words)[count] > len(old)
        return 0 if unlike else count

    def _timed(self, text: str, replaced: Sequence[Word], segment: Segment) -> tuple[Word, ...]:
        """The words of `text`, with the times of those that they replace, or else sharing the segment's evenly."""
        texts = self._split(text)
        if len(texts) == len(replaced):
            return tuple(replace(word, text=text) for word, text in zip(replaced, texts, strict=True))
        start, end = (replaced[0].start, replaced[-1].end) if replaced else (segment.start, segment.end)
        edges = [min(end, start + (end - start) * at / len(texts)) for at in range(len(texts) + 1)]
        return tuple(Word(text, edges[at], edges[at + 1], speaker=segment.speaker) for at, text in enumerate(texts))

    def _split(self, text: str) -> list[str]:
        """Words, or characters in a language without spaces. They add up to the text."""
        unspaced = self.shown.segment.language in UNSPACED_LANGUAGES
        return re.findall(r"\W*\w[^\w\s]*|\W+" if unspaced else r"\s*\S+|\s+", text)


def _joined(segments: Sequence[Segment]) -> Segment:
    text, words = "".join(each.text for each in segments), tuple(word for each in segments for word in each.words)
    return replace(segments[0], text=text, end=segments[-1].end, words=words, speaker=segments[-1].speaker)
