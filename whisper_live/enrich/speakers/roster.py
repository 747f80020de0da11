"""The speakers of one channel, and their labels."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from whisper_live.enrich.speakers.clustering import Voiceprint, cluster, similarities, total
from whisper_live.enrich.speakers.steps import Voice
from whisper_live.enrich.speakers.words import Timeline, split_by_speaker
from whisper_live.session.events import Segment, speaker_label

_RECENT_VOICES = 60
"""So many voices are clustered anew for each live segment. Older ones are only a part of their speaker's print."""


@dataclass(slots=True)
class _Recent:
    voice: Voice
    label: str | None = None
    """The label that its words were sent with."""


class Roster:
    """Labels segments. A label that was given never changes, but a mistake does not bind the later ones.

    To that end the recent voices are clustered anew each time, and each cluster takes the label that most of its
    speech has had. A recording is labelled in a single call, and so is clustered as a whole.
    """

    def __init__(self, prints: Mapping[str, Voiceprint], numbered: int, threshold: float, most: int) -> None:
        """`prints` are those of known speakers and of an earlier connection, which gave out `numbered` labels."""
        self.prints = dict(prints)
        """For each label, all of its speaker's speech up to the last call."""
        self.numbered = numbered
        self._older = dict(prints)
        self._recent: list[_Recent] = []
        self._threshold = threshold
        self._most = most
        self._most_numbered = most - len(prints) + numbered

    def label(self, voices: Sequence[Voice], segments: Sequence[Segment]) -> list[list[Segment]]:
        """Take the voices that were found since the last call. Return each segment's parts, one for each turn."""
        self._recent += map(_Recent, voices)
        if not self._recent or not segments:
            return [[segment] for segment in segments]
        older, recent = len(self._older), self._recent
        prints = [*self._older.values(), *(each.voice.voiceprint for each in recent)]
        groups = cluster(prints, older, self._threshold, self._most)
        speakers = [total([prints[index] for index in group]) for group in groups]
        members = [[recent[index - older] for index in group if index >= older] for group in groups]
        labels = self._inherited_labels(members)

        timeline = Timeline([each.voice for each in recent], similarities(prints[older:], speakers))
        labelled = [
            [
                part if speaker is None else replace(part, speaker=self._label_of(speaker, labels, speakers))
                for part, speaker in split_by_speaker(segment, timeline)
            ]
            for segment in segments
        ]
        self.prints |= {label: speakers[speaker] for speaker, label in labels.items()}
        self._remember(members, labels, segments[-1].end_sample)
        return labelled

    def _inherited_labels(self, members: list[list[_Recent]]) -> dict[int, str]:
        labels = dict(enumerate(self._older))
        seconds: Counter[tuple[int, str]] = Counter()
        for speaker, some in enumerate(members):
            for each in some:
                if each.label:
                    seconds[speaker, each.label] += round(100 * each.voice.voiceprint.seconds)
        for (speaker, label), _ in seconds.most_common():
            if speaker not in labels and label not in labels.values():
                labels[speaker] = label
        return labels

    def _label_of(self, speaker: int, labels: dict[int, str], speakers: list[Voiceprint]) -> str:
        """A speaker is numbered at their first word, so that a noise uses up no number."""
        if speaker in labels:
            return labels[speaker]
        if self.numbered >= self._most_numbered and self.prints:
            nearest = similarities([speakers[speaker]], list(self.prints.values())).argmax()
            return list(self.prints)[nearest]
        labels[speaker] = speaker_label(self.numbered)
        self.numbered += 1
        return labels[speaker]

    def _remember(self, members: list[list[_Recent]], labels: dict[int, str], until_sample: int) -> None:
        old = {id(each) for each in self._recent[:-_RECENT_VOICES] if each.voice.spans[-1][1] < until_sample}
        for speaker, label in labels.items():
            if label not in self._older and not any(each.label for each in members[speaker]):
                # A new speaker's first segment may end early in their first step. The label must stay theirs.
                members[speaker][0].label = label
            for each in members[speaker]:
                if each.label is None and np.mean(each.voice.spans) < until_sample:
                    each.label = label
                if id(each) in old:
                    before = self._older.get(label)
                    self._older[label] = before + each.voice.voiceprint if before else each.voice.voiceprint
        self._recent = [each for each in self._recent if id(each) not in old]
