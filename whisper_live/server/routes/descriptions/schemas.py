"""JSON schemas from declarations. The options' types, defaults and limits are those that the server checks."""

from collections.abc import Iterable
from typing import Any

from pydantic import ConfigDict, TypeAdapter, with_config
from pydantic.json_schema import GenerateJsonSchema
from typing_extensions import TypedDict

from whisper_live import __version__
from whisper_live.enrich.redaction import KINDS
from whisper_live.protocols.fields import Fields, Message

_HELP = {
    "model": "A stock name, or one that the server allows. By default, the server's",
    "language": "Such as en, en-US or English. auto detects it",
    "languages": "The languages to detect among",
    "language_per_turn": "Detect the language anew in every turn",
    "task": "translate gives English",
    "initial_prompt": "Text that sets the style and the subject",
    "hotwords": "Terms to prefer",
    "latency": "Sooner or more accurate text. By default, the server's choice",
    "turn_detection": "semantic ends a turn sooner if its words sound finished",
    "use_vad": "False gives the model all the audio, not only what is detected as speech",
    "audio_track": "Which audio track of a container to read",
    "separate_channels": "Transcribe each channel on its own, instead of their mix",
    "redact": "The kinds of numbers to remove",
    "replace": "A fixed spelling for each phrase",
    "translate_to": "Languages for translations beside the text",
    "speakers": "Say who speaks",
    "max_speakers": "The most labels. Further people get that of the nearest voice",
    "diarization_threshold": "How alike two voices must be to get one label",
    "uid": "Echoed in every message",
    "word_timestamps": "Give each word its times and its probability",
    "audio_format": "By default float32, or the container whose header begins the stream",
    "loopback": "With separate channels: the first is a microphone, and the others are what its loudspeakers play",
    "send_last_n_segments": "How many completed segments each message repeats. 0 means all",
    "live": "False for a recording, which gets no partials and a lower priority",
    "progress": "Also send final_until on its own, and the speaker_state",
    "time_offset": "When resuming: the last final_until, which is the time of the first sample",
    "channel_offsets": "When resuming separate channels: the end of each one's last completed segment",
    "context": "When resuming: the text before the first sample",
    "broadcast": "True gives a link for an audience. An earlier broadcast_key keeps that link",
    "enable_translation": "Adds target_language to translate_to",
    "enable_diarization": "WhisperLive's name for speakers",
    "speaker_state": "When resuming: the latest that the server sent",
    "timestamp_granularities": "word adds words to verbose_json",
    "temperature": "Has no effect, and above 0 gets a warning",
    "stream": "Answer with server-sent events",
    "known_speaker_references": "For each of known_speaker_names, a recording as a file or a data URL",
    "encoding": "Needed, with sample_rate, only for audio that has no header",
    "utt_split": "The pause between two utterances, in seconds",
}
"""What each option means, where its name does not say it. The manual has more."""


@with_config(ConfigDict(use_attribute_docstrings=True))
class Described(TypedDict):
    """The base of the declarations of what the server sends. A later version may add keys to any of them."""


class _Generator(GenerateJsonSchema):
    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def model_schema(self, schema: Any) -> Message:
        """Add to a model of options what its validators accept, which pydantic cannot see."""
        described = super().model_schema(schema)
        for name, option in described["properties"].items() if issubclass(schema["cls"], Fields) else ():
            kinds = option.pop("anyOf", None) or [{key: option.pop(key) for key in [*option] if key != "default"}]
            if name == "redact":
                kinds[0]["items"]["enum"] = list(KINDS)
            if name == "hotwords":
                kinds.append({"type": "string", "description": "With commas between the terms"})
            if name not in described.get("required", ()) and {"type": "null"} not in kinds:
                kinds.append({"type": "null"})
            if name == "vad_parameters":
                del option["default"]  # It is written with the fields' internal names.
            option |= kinds[0] if len(kinds) == 1 else {"anyOf": kinds}
            option |= {"description": _HELP[name]} if name in _HELP else {}
        return described


def components(declarations: Iterable[type]) -> Message:
    """Return the schemas of these models and typed dictionaries, and of those within them, by name."""
    _, found = TypeAdapter.json_schemas(
        [(each, "validation", TypeAdapter(each)) for each in declarations],
        ref_template="#/components/schemas/{model}",
        schema_generator=_Generator,
    )
    schemas: Message = found["$defs"]
    return schemas


def reference(*declarations: type) -> Message:
    """Return a schema that any of these declarations fits."""
    references = [{"$ref": f"#/components/schemas/{each.__name__}"} for each in declarations]
    return references[0] if len(references) == 1 else {"anyOf": references}


def info(description: str) -> Message:
    return {"title": "whisper_live", "version": __version__, "description": description, "license": {"name": "MIT"}}
