"""The state that covers the whole server, whichever front end a client reaches: limits, counts and metrics.

There is one coordinator, in the parent process if there are several. It is kept out of the engine so that none of this
competes with the model. To share more among front ends, add a message here and a case to `Coordinator.handle`.
"""

import asyncio
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any, TypeAlias

from whisper_live.errors import BusyError
from whisper_live.runtime.link import Answer, Failed, Link, Message, Question
from whisper_live.runtime.metrics import Collect, Collected, MetricFamily
from whisper_live.server.metrics import combine
from whisper_live.server.settings import Key, ServerSettings

_COLLECT_TIMEOUT_S = 2.0
"""How long /metrics waits for a front end."""


class Admit(Question):
    """Take a place for a connection. Answered by Granted, or by Failed with a BusyError.

    Asking again with the same id changes the number of streams of that place.
    """

    streams: int
    key_name: str | None
    key_max_streams: int | None


class Leave(Message):
    """Give back the place that the Admit with this id asked for."""

    id: int


class CountRequest(Question):
    """Count a request against the rate limit. Answered like Admit."""

    address: str


class Publish(Message):
    """Passed on to every other front end, in order. One that has stopped reading misses it."""

    content: dict[str, Any]


class SetKeys(Message):
    """From the parent to a front end, after SIGHUP."""

    keys: tuple[Key, ...]


class Crowded(Message):
    """To every front end: a client was refused at a limit, perhaps because its own dead connection holds a place."""

    key_name: str | None
    """The key whose limit it was, or None for --max_clients."""


class Drain(Question):
    """From the parent to a front end, which answers with Granted when its sessions have ended."""


class Granted(Answer):
    pass


ToCoordinator: TypeAlias = Admit | Leave | CountRequest | Publish | Collect | Collected | Granted | Failed
ToFrontEnd: TypeAlias = Granted | Failed | Publish | Collect | Collected | SetKeys | Crowded | Drain


@dataclass(eq=False, slots=True)
class Member:
    """A front end, as the coordinator knows it."""

    link: Link
    places: dict[int, Admit] = field(default_factory=dict)
    metrics: list[MetricFamily] = field(default_factory=list)
    """As last collected."""


class Coordinator:
    def __init__(self, settings: ServerSettings) -> None:
        self._settings = settings
        self._members: list[Member] = []
        self._past_counts: list[MetricFamily] = []
        """What dead front ends had counted, so that no counter of the server goes down."""
        self._tasks: set[asyncio.Task[None]] = set()

    def attach(self, link: Link) -> Member:
        """Serve a front end. When its link closes, its places are free again."""
        self._members.append(member := Member(link))
        link.on_message, link.on_close = partial(self.handle, member), partial(self._detach, member)
        return member

    def handle(self, member: Member, message: ToCoordinator) -> None:
        match message:
            case Admit() | CountRequest():
                try:
                    self._admit(member, message) if isinstance(message, Admit) else self._count_request(message)
                    member.link.send(Granted(message.id))
                except BusyError as error:
                    member.link.send(Failed.of(message.id, error))
            case Leave():
                member.places.pop(message.id, None)
            case Publish():
                self._tell_all(message, but=member)
            case Collect():
                self._tasks.add(task := asyncio.create_task(self._collect(member, message.id)))
                task.add_done_callback(self._tasks.discard)

    def _detach(self, member: Member) -> None:
        self._members.remove(member)
        counts = (family for family in member.metrics if family.type != "gauge")
        self._past_counts = combine([*self._past_counts, *counts])

    def _admit(self, member: Member, place: Admit) -> None:
        limit, before = self._settings.max_clients, member.places.get(place.id)
        if limit and not before and sum(len(each.places) for each in self._members) >= limit:
            self._tell_all(Crowded(None))
            raise BusyError(f"The limit of {limit} clients is reached", "full")
        if limit := place.key_max_streams:
            others = (other for each in self._members for other in each.places.values() if other is not before)
            if place.streams + sum(other.streams for other in others if other.key_name == place.key_name) > limit:
                self._tell_all(Crowded(place.key_name))
                raise BusyError(f"This API key's limit of {limit} streams is reached", "key_limit")
        member.places[place.id] = place

    def _tell_all(self, message: Message, but: Member | None = None) -> None:
        for member in self._members:
            if member is not but and not member.link.congested:
                member.link.send(message)

    def _count_request(self, request: CountRequest) -> None:
        if not self._hit_rate_limit(request.address):
            raise BusyError("The rate limit is reached", "rate_limit")

    @cached_property
    def _hit_rate_limit(self) -> Any:
        import limits  # It takes a while to import, and most servers have no rate limit.

        window = limits.strategies.MovingWindowRateLimiter(limits.storage.MemoryStorage())
        return partial(window.hit, limits.RateLimitItemPerMinute(self._settings.rate_limit_rpm or 1))

    async def _collect(self, asker: Member, id: int) -> None:
        async def refresh(member: Member) -> None:
            async with asyncio.timeout(_COLLECT_TIMEOUT_S):
                member.metrics = (await member.link.ask(Collect(), Collected)).families

        # A front end that is stuck, or has just died, is counted as it was last seen.
        await asyncio.gather(*map(refresh, self._members), return_exceptions=True)
        families = [family for member in self._members for family in member.metrics]
        asker.link.send(Collected(id, combine([*families, *self._past_counts])))
