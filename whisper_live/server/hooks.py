"""Runs the operator's own code, and reports its failures."""

import asyncio
import logging
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

from whisper_live.errors import WhisperLiveError

logger = logging.getLogger(__name__)

_THREADS = ThreadPoolExecutor(32, thread_name_prefix="hook")
"""Nothing but hooks use these, so that a slow hook delays only its own client."""

T = TypeVar("T")


class HookError(WhisperLiveError):
    """A hook has raised an exception."""


async def run_hook(hook: Callable[..., T], *arguments: Any) -> T:
    return await asyncio.get_running_loop().run_in_executor(_THREADS, _call, hook, *arguments)


def _call(hook: Callable[..., T], *arguments: Any) -> T:
    """Call a hook. Its exceptions are logged and become HookError, so that none is taken for a time-out of ours."""
    try:
        return hook(*arguments)
    except WhisperLiveError:
        raise
    except Exception as error:
        logger.exception("A hook failed")
        raise HookError(f"One of the server's hooks raised {type(error).__name__}; the log has the cause") from error
