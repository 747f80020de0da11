"""OpenAI's audio API: a form to options, and finals to its response formats."""

import json
import zlib
from collections.abc import Iterable, Sequence
from typing import Annotated, Any, Literal

from pydantic import Field

from whisper_live.audio import to_seconds
from whisper_live.protocols import transcripts
from whisper_live.protocols.fields import Fields, Language, Message, Name, Prompt, Terms, checked
from whisper_live.session.events import Segment
from whisper_live.session.options import SessionOptions
from whisper_live.whisper.languages import LANGUAGE_NAMES

_LISTS = "timestamp_granularities", "languages", "keywords", "hotwords"
_MEDIA_TYPES = {"text": "text/plain", "srt": "text/plain", "vtt": "text/vtt"}


class Hints(Fields):
    """What a client may say about its audio, in an upload or in a Realtime session."""

    model: Name | None = None
    language: Language = None
    languages: Annotated[tuple[Language, ...], Field(max_length=128)] = ()
    prompt: Prompt = ""
    keywords: Terms = ()

    def session(self, **more: Any) -> SessionOptions:
        codes = [self.language] if self.language else filter(None, self.languages)
        return SessionOptions(
            languages=tuple(dict.fromkeys(codes)), prompt=self.prompt, hotwords=", ".join(self.keywords), **more
        )


class Upload(Hints):
    response_format: Literal["json", "text", "srt", "vtt", "verbose_json"] = "json"
    timestamp_granularities: tuple[Literal["word", "segment"], ...] = ()
    temperature: Annotated[float, Field(ge=0, le=1)] = 0
    stream: bool = False

    @property
    def wants_words(self) -> bool:
        return "word" in self.timestamp_granularities

    def options(self, translate: bool) -> SessionOptions:
        # Subtitles break at words. Those of a translation have no times of their own.
        word_times = self.wants_words or (self.response_format in ("srt", "vtt") and not translate)
        return self.session(translate=translate, word_times=word_times, live=False)


def parse_form(items: Iterable[tuple[str, str]]) -> Upload:
    """Raises a FieldError. A list repeats its name, with brackets or bare."""
    fields: Message = {}
    for name, value in items:
        if (name := name.removesuffix("[]")) not in _LISTS:
            fields[name] = value
        elif value:
            values = [part.strip() for part in value.split(",")]
            fields.setdefault("keywords" if name == "hotwords" else name, []).extend(values)
    return checked(Upload, fields)


def render(upload: Upload, segments: Sequence[Segment], seconds: float, translated: bool) -> tuple[str, str]:
    """The body of the reply, and its media type."""
    form = upload.response_format
    if form == "text":
        return text_of(segments) + "\n", _MEDIA_TYPES[form]
    if form in _MEDIA_TYPES:
        return transcripts.render([_in_seconds(segment) for segment in segments], form), _MEDIA_TYPES[form]
    reply: Message = {"text": text_of(segments), "usage": usage(seconds)}
    if form == "json":
        reply |= {} if translated else languages_of(segments)
    else:
        code = "en" if translated else segments[-1].language if segments else upload.language
        reply |= {
            "task": "translate" if translated else "transcribe",
            "language": LANGUAGE_NAMES.get(code or "", ""),
            "duration": round(seconds, 3),
            "segments": [_verbose(index, segment, upload) for index, segment in enumerate(segments)],
        }
        if upload.wants_words:
            reply["words"] = [word for segment in reply["segments"] for word in segment["words"]]
    return json.dumps(reply, ensure_ascii=False), "application/json"


def delta_event(index: int, segment: Segment, upload: Upload) -> str:
    delta: Message = {"type": "transcript.text.delta", "delta": segment.text if index else segment.text.lstrip()}
    if upload.response_format == "verbose_json":
        delta["segment"] = _verbose(index, segment, upload)
    return server_sent(delta)


def done_event(segments: Sequence[Segment], warnings: Sequence[str]) -> str:
    done = {"type": "transcript.text.done", "text": text_of(segments)} | languages_of(segments)
    return server_sent(done | ({"warnings": warnings} if warnings else {})) + "data: [DONE]\n\n"


def server_sent(message: Message) -> str:
    return f"data: {json.dumps(message)}\n\n"


def error(message: str, status: int, field: str | None = None, code: str | None = None) -> Message:
    kind = "invalid_request_error" if status < 500 else "server_error"
    return {"error": {"message": message, "type": kind, "param": field, "code": code}}


def model(name: str) -> Message:
    return {"id": name, "object": "model", "created": 0, "owned_by": "whisper-live"}


def usage(seconds: float) -> Message:
    return {"type": "duration", "seconds": round(seconds, 3)}


def text_of(segments: Iterable[Segment]) -> str:
    return "".join(segment.text for segment in segments).strip()


def languages_of(segments: Iterable[Segment]) -> Message:
    return {"languages": [{"code": code} for code in dict.fromkeys(segment.language for segment in segments)]}


def _in_seconds(segment: Segment) -> transcripts.Segment:
    def seconds(sample: int) -> float:
        return round(to_seconds(sample), 3)

    words = tuple(
        transcripts.Word(word.text, seconds(word.start_sample), seconds(word.end_sample), round(word.probability, 4))
        for word in segment.words
    )
    return transcripts.Segment(segment.text, seconds(segment.start_sample), seconds(segment.end_sample), words)


def _verbose(index: int, segment: Segment, upload: Upload) -> Message:
    timed, text = _in_seconds(segment), segment.text.encode()
    fields = {
        "id": index,
        "seek": int(timed.start * 100),
        "start": timed.start,
        "end": timed.end,
        "text": segment.text,
        "language": segment.language,
        "tokens": segment.tokens,
        "temperature": 0.0,
        "avg_logprob": round(segment.mean_logprob, 4),
        "compression_ratio": round(len(text) / len(zlib.compress(text)), 4),
        "no_speech_prob": round(segment.no_speech_probability, 4),
    }
    if upload.wants_words:  # WhisperLive's users read them here, and OpenAI's at the top.
        fields["words"] = [
            {"word": word.text.strip(), "start": word.start, "end": word.end, "probability": word.probability}
            for word in timed.words
        ]
    return fields
