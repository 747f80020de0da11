"""Errors whose message is written for the user: it names the cause, and is shown without a traceback."""

from collections.abc import Iterator
from contextlib import contextmanager


class WhisperLiveError(Exception):
    """The base class of the errors that this package raises."""


class OptionError(WhisperLiveError, ValueError):
    """A flag, argument or handshake field has a value that cannot be used."""


class FieldError(OptionError):
    """An OptionError about one field of a request, for the protocols whose errors name it."""

    def __init__(self, field: str, cause: str) -> None:
        super().__init__(f"{field}: {cause}")
        self.field = field


class AudioError(WhisperLiveError):
    """Audio cannot be opened or decoded."""


class ModelError(WhisperLiveError):
    """A model cannot be found, loaded or run."""


class DeviceLostError(ModelError):
    """The device is in a state that only a new process can clear."""


class BusyError(WhisperLiveError):
    """A new connection is refused for now. The client may try again, here or at another replica."""

    def __init__(self, message: str, reason: str = "overloaded") -> None:
        super().__init__(message)
        self.reason = reason
        """The label under which the refusal is counted in the metrics."""


@contextmanager
def file_errors(failure: str, kind: type[WhisperLiveError] = OptionError) -> Iterator[None]:
    """Turn an OSError into an error whose message is `failure`, such as "cannot read talk.txt", and the cause."""
    try:
        yield
    except OSError as error:
        raise kind(f"{failure}: {error.strerror}") from error
