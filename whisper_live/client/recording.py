"""Keeps a copy of live audio in a WAV file that is valid after each chunk, and so also after `kill -9`."""

import struct
import wave
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from whisper_live.audio import SAMPLE_RATE, Samples
from whisper_live.client.options import SAMPLE_BYTES
from whisper_live.client.outputs import back_up
from whisper_live.client.sources import to_pcm
from whisper_live.errors import AudioError, file_errors


def recorded(
    chunks: Iterable[Samples], path: Path, warn: Callable[[str], None], channels: int = 1
) -> Iterator[Samples]:
    """Start the file, keeping an earlier one as a backup, and return the chunks. Raises AudioError.

    If a later write fails, `warn` is told and the chunks go on, so that a full disk does not cost the text too. The
    error is then raised after the last chunk.
    """
    with file_errors(f"cannot write {path}", AudioError):
        back_up(path, warn)
        target = path.open("wb")

    def write() -> Iterator[Samples]:
        failure = None
        with suppress(OSError, struct.error), target, wave.open(target, "wb") as file:  # Closing fails as writing did.
            file.setparams((channels, SAMPLE_BYTES, SAMPLE_RATE, 0, "NONE", ""))
            for chunk in remaining:
                try:
                    file.writeframes(to_pcm(chunk, channels))
                    target.flush()
                except (OSError, struct.error) as error:
                    cause = error.strerror if isinstance(error, OSError) else "a WAV file holds at most 4 GB"
                    warn(failure := f"the recording in {path} stops early: {cause}")
                yield chunk
                if failure:
                    break
        yield from remaining
        if failure:
            raise AudioError(failure)

    remaining = iter(chunks)
    return write()
