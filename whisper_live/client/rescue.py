"""Saves the live audio that a failure has left without text, since it cannot be heard again."""

import os
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import numpy.typing as npt
import soundfile

from whisper_live.audio import SAMPLE_RATE, to_seconds


def rescue_audio(audio: npt.NDArray[np.int16], folder: Path, warn: Callable[[str], None]) -> None:
    """Write a WAV file that only its owner can read, in `folder` or else the temporary one. `warn` is told where."""
    if not audio.any():
        return
    subject = f"the last {to_seconds(len(audio)):.1f} s of audio have no text"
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
