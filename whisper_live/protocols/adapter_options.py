"""What the options of other services' protocols have in common: their own names, their gaps, and later changes."""

from typing import ClassVar, Self

from whisper_live.protocols.handshake import Handshake
from whisper_live.protocols.options import NO_PLACE, Given, Options

SPEAKER_OPTIONS = "speakers", "max_speakers", "diarization_threshold"


class AdapterOptions(Options):
    """Refuses the options that only the native protocol declares, and those in `lacks`."""

    synonyms: ClassVar = {
        "prompt": "initial_prompt",
        "diarize": "speakers",
        "enable_diarization": "speakers",
        "multichannel": "separate_channels",
    }
    native: ClassVar = Handshake.model_fields

    def updated(self, changes: Given) -> Self:
        """Apply a change in mid-stream. An option that it does not name stays, and no redaction is ever taken back."""
        values, names, warnings = self._gathered(changes)
        kept = self._values | ({"language": None} if values.get("languages") else {})
        return self._validated(kept | values | {"redact": [*self.redact, *values.get("redact", ())]}, names, warnings)


def no_place_for(*options: str) -> dict[str, str]:
    """Entries of `lacks` for shared options whose input or result a protocol cannot carry."""
    return dict.fromkeys(options, NO_PLACE)
