"""The speaker's side of a broadcast: one connection's text, joined to what the viewers already have."""

import asyncio
import math
import secrets
import time
from collections.abc import Awaitable, Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

from whisper_live.audio import to_seconds
from whisper_live.protocols.base import Setup
from whisper_live.protocols.fields import Message
from whisper_live.protocols.segments import parse_segment
from whisper_live.protocols.shown import MAX_SHOWN_FINALS, Shown
from whisper_live.protocols.splice import TURN_PAUSE_S, Splice
from whisper_live.recognition.text import letters
from whisper_live.server.broadcast.broadcasts import HEARTBEAT_S, Broadcast, Broadcasts, link_id, trimmed
from whisper_live.session.events import speaker_label, speaker_number
from whisper_live.transcripts import Partial, Segment
from whisper_live.transcripts.naming import Namer

_ALIGNED_CHARACTERS = 1500
"""The most text that is aligned with a new connection's words. Earlier text is skipped by its time alone."""
_ROUNDING_S = 0.002
"""Times on the wire are rounded to milliseconds."""
_REVOKED = "The link to the captions was revoked, so they are no longer shared"


class Publisher:
    """Copies one connection's text to its broadcast.

    It reads the messages that go to the client, so a viewer never gets text that redaction or a hook has removed.
    """

    def __init__(
        self, broadcasts: Broadcasts, setup: Setup, base_url: str, send: Callable[[Iterable[Message]], Awaitable[None]]
    ) -> None:
        """`base_url` is the server's, with a last slash. `send` reaches the client."""
        self._broadcasts = broadcasts
        self._setup = setup
        self._shown = setup.shown or Shown()
        self._namer = Namer(me=self._shown.me, numbers=self._shown.speaker_numbers)
        self._send = send
        self._key = setup.broadcast if isinstance(setup.broadcast, str) else secrets.token_urlsafe(24)
        self._id = link_id(self._key)
        self._url = f"{base_url}watch/{self._id}"
        self._identity: Message = {}
        """This connection as `Broadcast.speaker`. It is empty until Ready."""
        self._partials: dict[int | None, Partial] = {}
        self._joins: dict[int | None, _Join] = {}
        self._last_starts_s: dict[int | None, float] = {}
        """The start of the last final, since messages repeat earlier finals. These three are by channel."""
        self._handed_ids: list[int] = [final.id for final in self._shown.finals]
        """Those of the finals that the client keeps, in case this server goes away."""
        self._tasks: list[asyncio.Task[None]] = []

    def relay(self, message: Message) -> Message:
        """Pass on the text in a message of the native protocol. Returns the message, with a broadcast's keys."""
        if message.get("message") == "SERVER_READY":
            self._begin(message.get("uid"))
            return message | {"watch_url": self._url, "broadcast_key": self._key}
        if "final_until" in message and not self._replaced:
            partials = dict(self._partials)
            if (finals := list(self._read(message))) or partials != self._partials:
                self._publish(finals)
            recent = self._broadcast.finals[-MAX_SHOWN_FINALS:]
            if (ids := [id for id, _ in recent]) != self._handed_ids:
                self._handed_ids = ids
                return message | {"broadcast_finals": [fields | {"id": id} for id, fields in recent]}
        return message

    def close(self) -> None:
        for task in self._tasks:
            task.cancel()
        # The server may notice that a connection is dead long after its speaker has resumed on another.
        if self._broadcast.speaker == self._identity:
            self._broadcasts.update(self._id, "waiting")

    @property
    def _broadcast(self) -> Broadcast:
        return self._broadcasts.by_id.get(self._id) or Broadcast()

    @property
    def _replaced(self) -> bool:
        """Whether the stream has resumed on a later connection, which transcribes the same audio."""
        latest = self._broadcast.speaker
        return bool(latest and latest["resumes"] and latest["since_ns"] > self._identity["since_ns"])

    def _begin(self, uid: object) -> None:
        broadcast, start_s = self._broadcast, to_seconds(self._setup.options.start_sample)
        same_uid = bool(broadcast.speaker and broadcast.speaker["uid"] == uid)
        resumes = same_uid if self._setup.shown else start_s > 0 or (same_uid and not broadcast.finals)
        self._identity = {"uid": uid, "since_ns": time.time_ns(), "resumes": resumes}
        if kept := {final.id: _viewer_fields(parse_segment(final.model_dump())) for final in self._shown.finals}:
            finals = trimmed(sorted((kept | dict(broadcast.finals)).items()))
            self._broadcasts.update(self._id, broadcast.state, finals=finals)
        self._prepare_joins(broadcast if resumes else Broadcast())
        # No better text will come for a sentence in which an earlier stream broke off.
        abandoned = [] if resumes or broadcast.state == "live" else broadcast.partials
        self._publish([parse_segment(fields) for fields in abandoned], whole=True)
        self._tasks = [asyncio.create_task(self._beat()), asyncio.create_task(self._report_revocation())]

    def _prepare_joins(self, broadcast: Broadcast) -> None:
        """Find the text that the viewers have, or the speaker has, for audio that this connection hears again."""
        finals = [parse_segment(fields) for _, fields in broadcast.finals]
        finals = finals or [parse_segment(each.model_dump()) for each in self._shown.finals]
        partials = [*(_partial(each.model_dump()) for each in self._shown.partials), *map(_partial, broadcast.partials)]
        for channel in {segment.channel for segment in (*finals, *(partial.segment for partial in partials))}:
            start_s = to_seconds(self._setup.start_sample(channel))
            own = [final for final in finals if final.channel == channel]
            # Finals of an earlier stream may have later times, so only the last run of rising times counts.
            first = max((at for at in range(1, len(own)) if own[at].start < own[at - 1].start), default=0)
            ahead = [final for final in own[first:] if final.end > start_s + _ROUNDING_S]
            open_s = ahead[-1].end if ahead else start_s
            candidates = (
                partial
                for partial in partials
                if partial.segment.channel == channel and partial.segment.start >= open_s - _ROUNDING_S
            )
            partial = max(candidates, key=lambda partial: partial.committed, default=None)
            partial = partial if partial and partial.committed else None
            if partial:
                self._partials[channel] = partial
            if ahead or partial:
                self._joins[channel] = _Join(ahead, partial)

    def _read(self, message: Message) -> Iterator[Segment]:
        """Yield a message's new finals, and update the partials."""
        until_s = float(message["final_until"])
        self._partials = {
            channel: partial
            for channel, partial in self._partials.items()
            if channel in self._joins or ("segments" not in message and partial.segment.start >= until_s)
        }
        for fields in message.get("segments", ()):
            segment = self._as_shown(parse_segment(fields))
            channel = segment.channel
            if segment.start <= self._last_starts_s.get(channel, -1):
                continue
            yield from self._end_join(channel, segment.start)
            join = self._joins.get(channel)
            if not fields["completed"]:
                partial = replace(_partial(fields), segment=segment)
                if shown := join.partial(partial) if join else partial:
                    self._partials[channel] = shown
                continue
            self._last_starts_s[channel] = segment.start
            yield from map(self._completed, join.final(segment) if join else [segment])
        for channel in list(self._joins):
            turn_ended = message.get("end_of_turn") and message.get("channel") == channel
            yield from self._end_join(channel, until_s + (TURN_PAUSE_S if turn_ended else 0))

    def _as_shown(self, segment: Segment) -> Segment:
        """Return the segment with the speaker's own number for its voice, and the language that its text is in."""
        segment = self._namer.named(segment)
        if (number := speaker_number(segment.speaker or "")) is not None:
            segment = replace(segment, speaker=speaker_label(number + self._shown.first_speaker))
        return replace(segment, language="en") if self._setup.options.translate else segment

    def _end_join(self, channel: int | None, passed_s: float) -> Iterator[Segment]:
        if join := self._joins.get(channel):
            yield from map(self._completed, join.passed(passed_s))

    def _completed(self, final: Segment) -> Segment:
        self._joins.pop(final.channel, None)
        self._partials.pop(final.channel, None)
        return final

    def _publish(self, new: Sequence[Segment], whole: bool = False) -> None:
        """Add finals, and send the partials. `whole` repeats the kept finals, for a front end that has just started."""
        broadcast = self._broadcast
        finals, first_id = list(broadcast.finals), broadcast.next_id()
        for at, final in enumerate(new):
            if final.text.strip() and not any(_repeats(final, fields) for _, fields in finals):
                finals.append((first_id + at, _viewer_fields(final)))
        partials = [_viewer_fields(each.segment) | {"committed": each.committed} for each in self._partials.values()]
        changed = {"finals": trimmed(finals)} if finals and (new or whole) else {}
        self._broadcasts.update(self._id, "live", speaker=self._identity, partials=partials, **changed)

    async def _beat(self) -> None:
        while True:
            await asyncio.sleep(HEARTBEAT_S)
            broadcast = self._broadcast
            if broadcast.speaker == self._identity or not (broadcast.state == "live" or self._replaced):
                self._publish([], whole=True)

    async def _report_revocation(self) -> None:
        """Tell the client to drop the key, because another server would not know of the revocation."""
        if not self._broadcasts.is_revoked(self._id):
            await self._broadcast.revoked.wait()
        warning = {"uid": self._identity["uid"], "status": "WARNING", "message": _REVOKED, "broadcast_revoked": True}
        with suppress(Exception):  # The client has left, and its connection finds that out for itself.
            await self._send([warning])


class _Join:
    """Removes the words that viewers already have from a resumed channel's text, and keeps its committed words.

    A final can reach the viewers and not the speaker, who then sends its audio again.
    """

    def __init__(self, finals: list[Segment], partial: Partial | None) -> None:
        while len(finals) > 1 and sum(len(final.text) for final in finals) > _ALIGNED_CHARACTERS:
            finals = finals[1:]
        segments = [*finals, partial.segment] if partial else finals
        self._sent_characters = sum(len(final.text) for final in finals)
        self._sent_from_s, self._sent_until_s = (finals[0].start, finals[-1].end) if finals else (-math.inf, -math.inf)
        known = replace(segments[-1], start=segments[0].start, text="".join(segment.text for segment in segments))
        committed = min(self._sent_characters + (partial.committed if partial else 0), 2 * _ALIGNED_CHARACTERS)
        self._splice = Splice(Partial(known, committed, committed))

    def partial(self, new: Partial) -> Partial | None:
        if new.segment.end <= self._sent_until_s:
            return None
        shown = self._splice.partial(new)
        return Partial(self._unsent([shown.segment])[0], committed=max(0, shown.committed - self._sent_characters))

    def final(self, new: Segment) -> list[Segment]:
        """Return the finals that end the join, whose texts may be empty, or none if the join goes on."""
        return [] if (new.start + new.end) / 2 < self._sent_from_s else self._unsent(self._splice.final(new))

    def passed(self, passed_s: float) -> list[Segment]:
        """Return the committed text as finals, once the new connection has passed it without covering it."""
        if passed_s >= self._splice.shown.segment.end:
            return self._unsent(self._splice.unconfirmed_finals(with_words=False))
        return []

    def _unsent(self, segments: Iterable[Segment]) -> list[Segment]:
        unsent, sent_characters = [], self._sent_characters
        for segment in segments:
            text, start = segment.text[sent_characters:], max(segment.start, self._sent_until_s)
            unsent.append(replace(segment, text=text, start=start, end=max(start, segment.end)))
            sent_characters = max(0, sent_characters - len(segment.text))
        return unsent


def _repeats(final: Segment, old: Message) -> bool:
    """Whether a final has the words of an earlier one at the same time, as when a program starts its audio again."""
    overlaps = old.get("channel") == final.channel and old["start"] < final.end and final.start < old["end"]
    return bool(overlaps and letters(old["text"]) == letters(final.text))


def _partial(fields: Message) -> Partial:
    committed = min(fields.get("committed", 0), len(fields["text"]))
    return Partial(parse_segment(fields), committed, committed)


def _viewer_fields(segment: Segment) -> Message:
    names = "text", "language", "speaker", "channel", "start", "end"
    return {name: value for name in names if (value := getattr(segment, name)) is not None}
