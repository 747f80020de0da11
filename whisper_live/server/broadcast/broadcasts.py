"""Broadcasts: one speaker's captions for any number of viewers. `publisher.py` fills them.

A speaker holds a secret key, and the id in the viewers' link is a hash of it. So a link can only read, and the speaker
can continue a broadcast on any server without the server having stored anything. Every front end holds a copy of each
broadcast's recent text. Viewers have no queues: each reads what is new in that copy whenever its socket has room.
"""

import asyncio
import hashlib
import json
import math
import time
from base64 import urlsafe_b64encode
from collections import deque
from collections.abc import AsyncIterator, Callable
from pathlib import Path
from typing import Any, Literal

from whisper_live.protocols.fields import Message
from whisper_live.server.broadcast.revocations import Revocations

MAX_BROADCASTS = 1000
"""Beyond this number, a new broadcast replaces the oldest that has no speaker."""
KEPT_FINALS = 50
"""The most finals that a late joiner gets."""
KEPT_CHARACTERS = 8000
"""The most text in those finals."""
KEPT_AFTER_SPEAKER_S = 3600.0
HEARTBEAT_S = 5.0
"""How often a speaker's front end repeats the state. After three missed heartbeats the speaker counts as gone."""
FINAL_DELAY_S = 0.005
"""Viewers are woken after this delay, so that the speaker's own message is sent first."""
PARTIAL_INTERVAL_S = 0.3
"""The least time between two partials for a viewer."""
KEEPALIVE_S = 15.0
"""After this long without an event, viewers get the status again."""
_VIEWERS_AT_A_TIME = 20
"""Viewers are woken in groups, so that the event loop serves speakers in between."""

State = Literal["live", "waiting", "revoked"]


def link_id(key: str) -> str:
    """Return the id in the viewers' link: 132 bits of the key's hash."""
    return urlsafe_b64encode(hashlib.sha256(key.encode()).digest()).decode()[:22]


def _event(name: str, data: Message, id: int | None = None) -> bytes:
    id_line = f"id: {id}\n" if id else ""
    return f"event: {name}\n{id_line}data: {json.dumps(data)}\n\n".encode()


class Captions:
    """The recent text of a broadcast in one language, and the viewers who wait for more."""

    def __init__(self) -> None:
        self.state: State = "waiting"
        self.finals: list[tuple[int, Message]] = []
        """The recent final segments, each with its event id. Ids rise, also across a restart of the server."""
        self.cleared_id = 0
        """The event id of the last `clear`. No final before it is kept."""
        self._final_events: dict[int, bytes] = {}
        self._partial_event = _event("partial", {"text": "", "committed": 0})
        self._version = 0
        self._sleepers: deque[asyncio.Future[None]] = deque()
        self._keepalive: asyncio.TimerHandle | None = None
        self._wake_timer: asyncio.TimerHandle | None = None
        self._woken_at_s = -math.inf
        self._closed = False

    def apply(self, update: dict[str, Any]) -> None:
        """Take whichever of `state`, `cleared_id`, `finals` and `partial` an update has. Revocation is permanent."""
        if self.state == "revoked":
            return
        before = self.state, self.finals[-1:], self.cleared_id, self._partial_event
        self.state, self.cleared_id = update.get("state", self.state), update.get("cleared_id", self.cleared_id)
        if "finals" in update:
            # A translation, or another front end's update, may have been under way when the text was cleared.
            self.finals = [(id, fields) for id, fields in update["finals"] if id > self.cleared_id]
            self._final_events = {id: _event("final", fields, id) for id, fields in self.finals}
        if "partial" in update:
            self._partial_event = _event("partial", update["partial"] or {"text": "", "committed": 0})
        if (self.state, self.finals[-1:], self.cleared_id) != before[:3]:
            self._wake_in(FINAL_DELAY_S)
        elif self._partial_event != before[3] and not self._wake_timer:
            self._wake_in(max(FINAL_DELAY_S, self._woken_at_s + PARTIAL_INTERVAL_S - time.monotonic()))

    def next_id(self) -> int:
        """Return an event id above all so far: the time in milliseconds, unless the clock was set back."""
        return max(time.time_ns() // 10**6, self.cleared_id + 1, self.finals[-1][0] + 1 if self.finals else 0)

    def close(self) -> None:
        """End the viewers' streams, once they have been sent the last text."""
        self._closed = True
        self._wake()

    async def events(self, last_id: int) -> AsyncIterator[bytes]:
        """Yield server-sent events: the kept finals after `last_id`, the status, and from then on whatever changes."""
        state, partial = None, b""
        while True:
            version, ending = self._version, self._closed or self.state == "revoked"
            news = [_event("clear", {}, self.cleared_id)] if self.cleared_id > last_id else []
            news += (event for id, event in self._final_events.items() if id > last_id)
            if news:  # Either event also removes the viewer's partial.
                last_id, partial = max(self._final_events, default=self.cleared_id), b""
            if state != self.state:
                state = self.state
                news.append(_event("status", {"state": state}))
            if partial != self._partial_event:
                news.append(partial := self._partial_event)
            # A repeated status shows proxies and the viewer that a quiet stream is still open.
            yield b"".join(news) or _event("status", {"state": state})
            if ending:
                return
            if version == self._version:
                loop = asyncio.get_running_loop()
                self._keepalive = self._keepalive or loop.call_later(KEEPALIVE_S, self._wake)
                self._sleepers.append(sleeper := loop.create_future())
                await sleeper

    def _wake_in(self, delay_s: float) -> None:
        if self._wake_timer:
            self._wake_timer.cancel()
        self._wake_timer = asyncio.get_running_loop().call_later(delay_s, self._wake)

    def _wake(self) -> None:
        for timer in filter(None, (self._wake_timer, self._keepalive)):
            timer.cancel()
        self._wake_timer = self._keepalive = None
        self._version, self._woken_at_s = self._version + 1, time.monotonic()
        sleepers, self._sleepers = self._sleepers, deque()
        _wake_in_groups(sleepers)


class TranslatedCaptions(Captions):
    """The finals in another language, under the same event ids. `translation.py` fills it."""

    wanted_until_s = 0.0
    skipped_until_id = 0
    task: asyncio.Task[None] | None = None

    @property
    def wanted(self) -> bool:
        return time.monotonic() < self.wanted_until_s


class Broadcast(Captions):
    """One front end's copy of a broadcast: the speaker's own captions, and their translations."""

    def __init__(self) -> None:
        super().__init__()
        self.viewers = 0
        self.speaker: Message | None = None
        """The `uid` of the latest connection that speaks, and when it joined, as `since_ns`."""
        self.partials: list[Message] = []
        """The open segment of each channel. They outlast the connection, so that the next can keep their words."""
        self.revoked = asyncio.Event()
        self.speaker_is_here = False
        """Whether the speaker is connected to this front end, or was last."""
        self.expiry: asyncio.TimerHandle | None = None
        self.translations: dict[str, TranslatedCaptions] = {}

    def translated(self, language: str) -> TranslatedCaptions:
        if language not in self.translations:
            self.translations[language] = TranslatedCaptions()
            self.translations[language].apply({"state": self.state, "cleared_id": self.cleared_id})
        return self.translations[language]

    def apply(self, update: dict[str, Any]) -> None:
        self.speaker, self.partials = update.get("speaker", self.speaker), update.get("partials", self.partials)
        *others, last = self.partials or [{}]
        super().apply({"partial": last | ({"other_channels": others} if others else {})} | update)
        if self.state == "revoked":
            self.revoked.set()
        emptied: Message = {"finals": []} if self.state == "revoked" or "cleared_id" in update else {}
        for translated in self.translations.values():
            translated.apply({"state": self.state, "cleared_id": self.cleared_id, **emptied})

    def close(self) -> None:
        super().close()
        for translated in self.translations.values():
            translated.close()


def _wake_in_groups(sleepers: deque[asyncio.Future[None]]) -> None:
    for _ in range(min(len(sleepers), _VIEWERS_AT_A_TIME)):
        if not (sleeper := sleepers.popleft()).cancelled():
            sleeper.set_result(None)
    if sleepers:
        asyncio.get_running_loop().call_soon(_wake_in_groups, sleepers)


class Broadcasts:
    """All broadcasts that a front end knows. `publish` sends an update to the other front ends' `apply`."""

    def __init__(self, publish: Callable[[dict[str, Any]], None], cache_path: Path) -> None:
        self.by_id: dict[str, Broadcast] = {}
        self.closed = False
        self.on_update: Callable[[str, Broadcast], None] = lambda id, broadcast: None
        self._publish = publish
        self._revocations = Revocations(cache_path)

    def is_revoked(self, id: str) -> bool:
        return self.by_id[id].state == "revoked" if id in self.by_id else id in self._revocations

    def update(self, id: str, state: State, **content: Any) -> None:
        """Change a broadcast on every front end."""
        self._send({"broadcast": id, "state": state, **content})

    def clear(self, id: str) -> None:
        """Delete a broadcast's text on every front end, and from its viewers' screens."""
        # After a restart, the speaker of an unknown broadcast would bring its text back. But keys that somebody made
        # up must not push out real broadcasts.
        if id in self.by_id or len(self.by_id) < MAX_BROADCASTS // 2:
            cleared_id = self.by_id.get(id, Broadcast()).next_id()
            self._send({"broadcast": id, "cleared_id": cleared_id, "finals": [], "partials": []})

    def _send(self, update: dict[str, Any]) -> None:
        if update.get("state") == "revoked" or self.is_revoked(update["broadcast"]):
            update = {"broadcast": update["broadcast"], "state": "revoked", "finals": [], "partials": []}
        self.apply(update, from_here=True)
        self._publish(update)

    def apply(self, update: dict[str, Any], from_here: bool = False) -> None:
        if (id := update.get("broadcast")) is None:
            return
        if update.get("state") == "revoked" and not self.is_revoked(id):
            self._revocations.remember(id)
            if from_here and id in self.by_id:  # Keys that somebody made up must not fill the disk.
                self._revocations.store(id)
        if id not in self.by_id and self.is_revoked(id):
            return  # Anybody can revoke a key that they made up, so that must not push out a real broadcast.
        broadcast = self.by_id.pop(id, None) or Broadcast()
        if len(self.by_id) >= MAX_BROADCASTS:
            self._forget(next((old for old, one in self.by_id.items() if one.state != "live"), ""))
        self.by_id[id] = broadcast
        broadcast.apply(update)
        if broadcast.state == update.get("state") == "live":
            broadcast.speaker_is_here = from_here
        self.on_update(id, broadcast)
        if broadcast.expiry:
            broadcast.expiry.cancel()
        later = asyncio.get_running_loop().call_later
        if broadcast.state == "live":
            broadcast.expiry = later(3 * HEARTBEAT_S, self.apply, {"broadcast": id, "state": "waiting"})
        else:
            broadcast.expiry = later(KEPT_AFTER_SPEAKER_S, self._forget, id)

    def close(self) -> None:
        self.closed = True
        for broadcast in self.by_id.values():
            broadcast.close()

    def _forget(self, id: str) -> None:
        if broadcast := self.by_id.pop(id, None):
            broadcast.close()
            if broadcast.expiry:
                broadcast.expiry.cancel()


def trimmed(finals: list[tuple[int, Message]]) -> list[tuple[int, Message]]:
    """Return the last finals that fit in the limits on kept text."""
    kept = finals[-KEPT_FINALS:]
    while len(kept) > 1 and sum(len(fields["text"]) for _, fields in kept) > KEPT_CHARACTERS:
        del kept[0]
    return kept
