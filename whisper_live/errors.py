"""Errors whose message is written for the user: it names the cause, and is shown without a traceback."""


class WhisperLiveError(Exception):
    """The base of them all."""


class OptionError(WhisperLiveError, ValueError):
    """A flag, argument or handshake field has a value that cannot be used."""


class AudioError(WhisperLiveError):
    """Audio cannot be opened or decoded."""


class ModelError(WhisperLiveError):
    """A model cannot be found, loaded or run."""


class DeviceLostError(ModelError):
    """The device is in a state that only a new process can clear."""
