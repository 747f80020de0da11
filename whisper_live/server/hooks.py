"""How a failure of the operator's own code is reported."""

import logging
from collections.abc import Callable
from typing import Any, TypeVar

from whisper_live.errors import WhisperLiveError

logger = logging.getLogger(__name__)

T = TypeVar("T")


class HookError(WhisperLiveError):
    """A hook has raised an exception."""


def call_hook(hook: Callable[..., T], *arguments: Any) -> T:
    """Call a hook. Its exceptions are logged and become HookError, so that none is taken for a time-out of ours."""
    try:
        return hook(*arguments)
    except WhisperLiveError:
        raise
    except Exception as error:
        logger.exception("A hook failed")
        raise HookError(f"One of the server's hooks raised {type(error).__name__}; the log has the cause") from error
