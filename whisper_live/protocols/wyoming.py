"""Wyoming, the protocol of Home Assistant's voice services. It needs the `wyoming` extra."""

from collections.abc import Iterable
from typing import Literal

from wyoming.info import AsrModel, AsrProgram, Attribution, Info

from whisper_live.audio.format import AudioFormat
from whisper_live.protocols.fields import Channels, Fields, Language, Name, Rate
from whisper_live.session.options import MAX_PROMPT_CHARACTERS, SessionOptions

_ENCODINGS = {1: "uint8", 2: "int16"}


class Transcribe(Fields):
    name: Name | None = None
    language: Language = None
    transcript_names: tuple[Name, ...] = ()
    transcript_terms: tuple[Name, ...] = ()

    def options(self) -> SessionOptions:
        # A large home has more names than a prompt holds, and its owner cannot choose which are sent.
        hotwords = ", ".join(self.transcript_names + self.transcript_terms)[:MAX_PROMPT_CHARACTERS]
        return SessionOptions(languages=(self.language,) if self.language else (), hotwords=hotwords, partials=False)


class Format(Fields):
    """What `audio-start` and each `audio-chunk` say."""

    rate: Rate
    width: Literal[1, 2]
    channels: Channels

    @property
    def audio(self) -> AudioFormat:
        return AudioFormat(_ENCODINGS[self.width], self.rate, self.channels)


def info(model: str, languages: Iterable[str]) -> Info:
    """Home Assistant cannot choose a model, and takes the languages of all that are listed. So only one is."""
    credit = Attribution(name="OpenAI", url="https://github.com/openai/whisper")
    offered = [AsrModel(model, credit, installed=True, description=model, version=None, languages=sorted(languages))]
    return Info(asr=[AsrProgram("whisper-live", credit, True, "Streaming Whisper", version=None, models=offered)])
