"""Who a segment is from: speakers numbered across channels, the names of channels, and names changed afterwards."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import count

from whisper_live.errors import OptionError
from whisper_live.session.events import speaker_label, speaker_number
from whisper_live.transcripts.segments import Segment, channel_label, label, speaker_name

OTHERS = "Others"
"""The name of a meeting's second channel, for text whose speaker is not known."""


class Namer:
    """Names the segments of one stream. The server numbers each channel's speakers from 0, and this joins the counts.

    With `me`, the first channel is that one person, and the other channels' speakers need no channel in their label.
    """

    def __init__(
        self, channel_names: Sequence[str] = (), me: str | None = None, numbers: Iterable[tuple[int, int, int]] = ()
    ) -> None:
        """`numbers` are those of an earlier Namer of this stream."""
        self._channel_names = dict(enumerate(channel_names))
        self._me = me
        self._numbers = {(channel, given): own for channel, given, own in numbers}
        """The number in the transcript, by channel and the server's number."""

    @property
    def numbers(self) -> list[tuple[int, int, int]]:
        """For each speaker so far: the channel, the server's number, and the number in the transcript."""
        return [(*speaker, own) for speaker, own in self._numbers.items()]

    def named(self, segment: Segment) -> Segment:
        if segment.channel is None:
            return segment
        if self._me and segment.channel == 0:
            return _from(segment, self._me, "")
        speaker = segment.speaker
        if (number := speaker_number(speaker or "")) is not None:
            speaker = speaker_label(self._own_number(segment.channel, number))
        if self._me:
            return _from(segment, speaker, "" if speaker else OTHERS)
        return _from(segment, speaker, self._channel_names.get(segment.channel, segment.channel_name))

    def _own_number(self, channel: int, number: int) -> int:
        """A number stays unless it is taken, so that a transcript which has been named before keeps its numbers."""
        if (channel, number) not in self._numbers:
            taken = set(self._numbers.values())
            self._numbers[channel, number] = next(each for each in count(number) if each not in taken)
        return self._numbers[channel, number]


def renamed(segments: Sequence[Segment], names: Mapping[str, str]) -> list[Segment]:
    """Replace labels, or their speaker or channel alone, all at once. Raises OptionError for one that is not there."""
    new_names, used = {_key(old): new for old, new in names.items()}, set()

    def new_name(*spellings: str | None) -> str | None:
        found = new_names.keys() & {_key(each) for each in spellings if each}
        used.update(found)
        return new_names[min(found)] if found else None

    def rename(segment: Segment) -> Segment:
        speaker, channel = new_name(speaker_name(segment), segment.speaker), new_name(channel_label(segment))
        if speaker_name(segment) and channel_label(segment) and (whole := new_name(label(segment))):
            return _from(segment, whole, "")
        return _from(segment, speaker or segment.speaker, channel or segment.channel_name)

    result = list(map(rename, segments))
    if missing := [old for old in names if _key(old) not in used]:
        found = "; ".join(dict.fromkeys(filter(None, map(label, segments)))) or "no names"
        raise OptionError(f"nobody is called {missing[0]!r} in this transcript, which has: {found}")
    return result


def _key(name: str) -> str:
    return " ".join(name.split()).casefold()


def _from(segment: Segment, speaker: str | None, channel_name: str | None) -> Segment:
    words = tuple(replace(word, speaker=speaker) for word in segment.words)
    return replace(segment, speaker=speaker, channel_name=channel_name, words=words)
