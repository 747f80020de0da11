"""What the routes for other services' protocols have in common."""

import logging
from collections.abc import Iterable
from http import HTTPStatus
from typing import NamedTuple

from whisper_live.errors import AudioError, OptionError, WhisperLiveError
from whisper_live.server.driver import Stream
from whisper_live.server.routes.sockets import Close
from whisper_live.server.service import BusyError, Service
from whisper_live.session.events import Event, Notice

logger = logging.getLogger(__name__)


class Failure(NamedTuple):
    message: str
    status: HTTPStatus
    close: Close

    @property
    def headers(self) -> dict[str, str]:
        return {"Retry-After": "5"} if self.close is Close.TRY_LATER else {}


def explain(service: Service, error: Exception) -> Failure:
    """Log an error that ends a session, and say what its client is told."""
    if isinstance(error, BusyError):
        return Failure(str(error), HTTPStatus.SERVICE_UNAVAILABLE, Close.TRY_LATER)
    if not isinstance(error, WhisperLiveError):
        logger.error("A session failed", exc_info=error)
        service.metrics.errors.labels("internal").inc()
        return Failure("The server failed; its log has the cause", HTTPStatus.INTERNAL_SERVER_ERROR, Close.SERVER_FAULT)
    logger.warning("A session ended with an error: %s", error)
    if isinstance(error, OptionError | AudioError):
        return Failure(str(error), HTTPStatus.BAD_REQUEST, Close.CLIENT_FAULT)
    return Failure(str(error), HTTPStatus.INTERNAL_SERVER_ERROR, Close.SERVER_FAULT)


def our_model(service: Service, name: str | None) -> str | None:
    """Another service's name for a model, such as `whisper-1` or `nova-3`, means the default."""
    return name if name in service.models.offered else None


def log_notices(events: Iterable[Event]) -> None:
    """For protocols that have no warnings."""
    for event in events:
        if isinstance(event, Notice):
            logger.warning("A client cannot be served as it asked: %s", event.message)


def farewell(stream: Stream, timed_out: bool) -> tuple[Close, str]:
    """How to close a WebSocket whose stream has ended."""
    if stream.interrupted:
        return Close.RESTART, "The server is shutting down"
    return Close.DONE, "--max_connection_time is reached" if timed_out else "All audio is transcribed"
