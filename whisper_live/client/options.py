"""What a client asks of the server."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from whisper_live.audio import SAMPLE_RATE
from whisper_live.errors import OptionError

DEFAULT_PORT = 9090
DEFAULT_URL = f"ws://localhost:{DEFAULT_PORT}"
RETRY_SECONDS = 60.0
API_KEY_VARIABLE = "WHISPER_LIVE_API_KEY"


def api_key_from_environment() -> str | None:
    return os.environ.get(API_KEY_VARIABLE, "").strip() or None


@dataclass(frozen=True, slots=True, kw_only=True)
class Options:
    """None leaves the choice to the server."""

    language: str | None = None
    languages: Sequence[str] = ()
    """With no `language`: detect among these alone."""
    language_per_turn: bool = False
    translate: bool = False
    """Into English."""
    prompt: str | None = None
    hotwords: str | None = None
    model: str | None = None
    latency: Literal["low", "balanced", "accurate"] | None = None
    word_timestamps: bool = False
    live: bool = True
    """False for a recording sent as fast as it is taken: no partials, long windows, and live streams go first."""
    sample_rate: int = SAMPLE_RATE
    extra: Mapping[str, Any] = field(default_factory=dict)
    """Further keys of the handshake, such as `vad_parameters`."""

    def __post_init__(self) -> None:
        if not isinstance(self.sample_rate, int) or self.sample_rate <= 0:
            raise OptionError(f"sample_rate must be a positive whole number, not {self.sample_rate!r}")

    def handshake(self) -> dict[str, Any]:
        return {
            "language": self.language,
            "languages": list(self.languages) or None,
            "language_per_turn": self.language_per_turn,
            "task": "translate" if self.translate else "transcribe",
            "initial_prompt": self.prompt,
            "hotwords": self.hotwords,
            "model": self.model,
            "latency": self.latency,
            "word_timestamps": self.word_timestamps,
            "live": self.live,
            "use_vad": True,
            **self.extra,
            # Resume rests on these.
            "audio_format": "int16",
            "sample_rate": self.sample_rate,
            "channels": 1,
            "send_last_n_segments": 1,
            "progress": True,
        }
