"""The links that were revoked. They must stay so after a restart, when a speaker who was never told may resume."""

import logging
import re
from collections import deque
from contextlib import suppress
from pathlib import Path

logger = logging.getLogger(__name__)

FORMAT_VERSION = 1
"""An empty file for each link, named by its id."""
_KEPT_IN_MEMORY = 10_000


class Revocations:
    def __init__(self, cache_path: Path) -> None:
        self._folder = cache_path.expanduser() / f"revoked-links-v{FORMAT_VERSION}"
        self._recent: deque[str] = deque(maxlen=_KEPT_IN_MEMORY)

    def __contains__(self, id: str) -> bool:
        # The id comes from a URL, and must not lead out of the folder.
        if re.fullmatch(r"[\w-]+", id, re.ASCII):
            with suppress(OSError):
                if (self._folder / id).exists():
                    return True
        return id in self._recent

    def remember(self, id: str) -> None:
        self._recent.append(id)

    def store(self, id: str) -> None:
        try:
            self._folder.mkdir(parents=True, exist_ok=True)
            (self._folder / id).touch()
        except OSError as error:
            logger.warning("A revoked link cannot be recorded for the next start: %s. See --cache_path", error.strerror)
