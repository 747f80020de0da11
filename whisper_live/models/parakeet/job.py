"""One pass of Parakeet, in tokens and frames: all that a backend needs to know."""

from dataclasses import dataclass, field

from whisper_live.audio import Samples

FRAME_SAMPLES = 1280
"""The length of one of the encoder's frames: 80 ms."""
MAX_FRAMES = 400
"""The longest window: 32 s."""
MIN_SAMPLES = 2 * FRAME_SAMPLES
"""The shortest window. The features are scaled by their deviation, which a single frame does not have."""


@dataclass(frozen=True, slots=True, eq=False)
class Job:
    """Encode one window, and decode it greedily.

    Each step takes the likeliest token and the likeliest duration, and moves on by that duration. A blank leaves the
    prediction network as it is, and moves on by one frame at least. So does the `Shape.max_symbols`th token of a frame.
    """

    samples: Samples = field(repr=False)
    """At least MIN_SAMPLES. A backend that pads them must mask the padding, so that it changes nothing."""
    hotwords: str = ""
    """The client's list of terms, towards which the output is corrected."""
    scripts: tuple[str, ...] = ()
    """If there are any, the output has no letters of other scripts. A backend honours both by `scripts.corrected`."""


@dataclass(frozen=True, slots=True)
class Output:
    """The tokens that are no blanks. The other fields have one entry for each."""

    tokens: tuple[int, ...] = ()
    frames: tuple[int, ...] = ()
    """The frame at which the token was chosen."""
    durations: tuple[int, ...] = ()
    """The frames that were chosen with it, which may be none."""
    probabilities: tuple[float, ...] = ()
    """Among all tokens and the blank."""
