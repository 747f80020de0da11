"""What the options of other services' protocols have in common: their own names, their gaps, and later changes."""

from collections.abc import Collection
from typing import Any, ClassVar, Self

from whisper_live.protocols.fields import Message
from whisper_live.protocols.handshake import Handshake
from whisper_live.protocols.options import Given, Options, asks_for_nothing

_NO_PLACE = "this protocol has no place for it, but the native protocol has"

SPEAKER_OPTIONS = "speakers", "max_speakers", "diarization_threshold"


class AdapterOptions(Options):
    """Refuses the options that only the native protocol declares, and those in `lacks`."""

    synonyms: ClassVar = {
        "prompt": "initial_prompt",
        "diarize": "speakers",
        "enable_diarization": "speakers",
        "multichannel": "separate_channels",
    }
    lacks: ClassVar[dict[str, str]] = {}
    """For each option that the route cannot honour, the reason."""
    tolerated: ClassVar[Collection[str]] = ()
    """Switches that the route cannot honour either. They only get a warning, since plug-ins turn them on unasked."""

    _values: Message
    """The values before validation, which `updated` builds on."""

    def updated(self, changes: Given) -> Self:
        """Apply a change in mid-stream. An option that it does not name stays, and no redaction is ever taken back."""
        values, names, warnings = self._gathered(changes)
        kept = self._values | ({"language": None} if values.get("languages") else {})
        return self._validated(kept | values | {"redact": [*self.redact, *values.get("redact", ())]}, names, warnings)

    @classmethod
    def _is_so_anyway(cls, option: str, value: Any) -> bool:
        if native := Handshake.model_fields.get(option):
            return asks_for_nothing(value, native.default)
        return (option in cls.lacks or option in cls.tolerated) and asks_for_nothing(value)

    @classmethod
    def _refusal(cls, option: str, value: Any) -> str | None:
        if cls._is_so_anyway(option, value):
            return None
        is_native_only = option in Handshake.model_fields and option not in cls.model_fields
        return cls.lacks.get(option, _NO_PLACE if is_native_only else None)

    @classmethod
    def _validated(cls, values: Message, names: dict[str, str], warnings: list[str]) -> Self:
        options = super()._validated(values, names, warnings)
        options._values = values
        return options


def no_place_for(*options: str) -> dict[str, str]:
    """Entries of `lacks` for shared options whose input or result a protocol cannot carry."""
    return dict.fromkeys(options, _NO_PLACE)
