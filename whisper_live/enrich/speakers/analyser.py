"""The speaker models and their threads, which all connections of a front end share."""

import asyncio
import io
import logging
import os
import sys
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

from whisper_live.audio import Samples, to_samples
from whisper_live.audio.files import AudioFile
from whisper_live.enrich.speakers.models import SpeakerModels
from whisper_live.enrich.speakers.options import CLIP_S
from whisper_live.errors import AudioError, ModelError

logger = logging.getLogger(__name__)

_RETRY_S = 60.0
"""After a failure to load the models, clients get that failure for so long before the next attempt."""
_NICENESS = 5
_SHORTEST_CLIP_S = 1.0

_Result = TypeVar("_Result")


class Analyser:
    """Loads the models when they are first wanted, so that a server whose clients want no labels pays nothing."""

    def __init__(self, speaker_model: str | None, segmentation_model: str | None, cores: int) -> None:
        self._names = speaker_model, segmentation_model
        self._loading: Future[SpeakerModels] | None = None
        self._retry_at_s = float("inf")
        # Live streams have threads of their own, so that they never queue behind a recording.
        self._threads = {
            live: ThreadPoolExecutor(cores, "speakers", initializer=_lower_priority) for live in (True, False)
        }

    def load(self) -> Future[SpeakerModels]:
        """Begin to load the models, unless that is done or under way. The future's error is a ModelError."""
        if self._loading is None or time.monotonic() >= self._retry_at_s:
            self._loading, self._retry_at_s = Future(), float("inf")
            self._loading.set_running_or_notify_cancel()  # One client that leaves must not cancel it for all.
            # It is a daemon, so that a shutdown does not wait for a download.
            threading.Thread(target=self._load, args=[self._loading], name="speaker models", daemon=True).start()
        return self._loading

    async def run(self, work: Callable[[], _Result], live: bool) -> _Result:
        return await asyncio.get_running_loop().run_in_executor(self._threads[live], work)

    def close(self) -> None:
        for threads in self._threads.values():
            threads.shutdown(wait=False, cancel_futures=True)

    def _load(self, result: Future[SpeakerModels]) -> None:
        try:
            result.set_result(SpeakerModels(*self._names))
        except Exception as error:
            logger.warning("The speaker models cannot be loaded: %s", error)
            self._retry_at_s = time.monotonic() + _RETRY_S
            result.set_exception(ModelError(str(error)))


def read_clip(name: str, file: AudioFile | bytes) -> Samples:
    """The start of a known speaker's recording. Raises AudioError."""
    title = f"The recording of {name!r}"
    with AudioFile(io.BytesIO(file), title) if isinstance(file, bytes) else file as opened:
        if len(clip := opened.beginning(CLIP_S)) < to_samples(_SHORTEST_CLIP_S):
            raise AudioError(f"{title} is shorter than {_SHORTEST_CLIP_S:g} s")
    return clip


def _lower_priority() -> None:
    """Let the speech model go first when the cores are full. Only Linux has a priority for each thread."""
    if sys.platform == "linux":
        os.nice(_NICENESS)
