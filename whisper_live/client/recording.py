"""Saves live audio, which cannot be heard again: all of it, or the part that a failure has left without text."""

import os
import struct
import tempfile
import time
import wave
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from pathlib import Path

import numpy as np
import numpy.typing as npt
import soundfile

from whisper_live.audio import SAMPLE_RATE, Samples, to_seconds
from whisper_live.client.options import SAMPLE_BYTES, Options
from whisper_live.client.outputs import back_up
from whisper_live.client.sources import to_pcm
from whisper_live.errors import AudioError, file_errors


def recorded(
    chunks: Iterable[Samples], path: Path, warn: Callable[[str], None], channels: int = 1
) -> Iterator[Samples]:
    """Start the file, keeping an earlier one as a backup, and return the chunks. Raises AudioError.

    The file is valid after each chunk, and so also after `kill -9`. If a later write fails, `warn` is told and the
    chunks go on, so that a full disk does not cost the text too. The error is then raised after the last chunk.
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


def rescue_audio(audio: npt.NDArray[np.int16], folder: Path, options: Options, warn: Callable[[str], None]) -> None:
    """Write a WAV file that only its owner can read, in `folder` or else the temporary one. `warn` is told where."""
    if not audio.any():
        return
    subject = f"the last {to_seconds(len(audio)):.1f} s of audio have no text"
    if options.redact:
        warn(f"{subject}. They are not saved, because they may hold what was to be redacted")
        return
    for place in folder, None:
        try:
            descriptor, path = tempfile.mkstemp(".wav", time.strftime("untranscribed-%Y%m%d-%H%M%S-"), place)
            with os.fdopen(descriptor, "wb") as file:
                soundfile.write(file, audio, SAMPLE_RATE, format="WAV")
        except (OSError, soundfile.SoundFileError) as error:
            cause = error
        else:
            warn(f"{subject}, and are saved as {path}")
            return
    warn(f"{subject}, and could not be saved: {cause}")
