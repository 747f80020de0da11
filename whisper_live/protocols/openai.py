"""OpenAI's audio API, at /v1/audio/transcriptions and /v1/audio/translations."""

import json
import zlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from string import ascii_uppercase
from typing import Annotated, Any, BinaryIO, ClassVar, Literal, NamedTuple

from pydantic import BeforeValidator, Field

from whisper_live import transcripts
from whisper_live.audio.format import CONTAINER, AudioFormat
from whisper_live.enrich.speakers.options import MAX_SPEAKERS
from whisper_live.enrich.translation import Translation
from whisper_live.errors import FieldError
from whisper_live.protocols.adapter_options import AdapterOptions
from whisper_live.protocols.base import Command, ConnectionInfo, Failure, Opened, Protocol, Reply, Setup, header_value
from whisper_live.protocols.fields import Clip, Message, SpeakerName, seconds, split_at_commas
from whisper_live.protocols.segments import speaker_field
from whisper_live.recognition.languages import LANGUAGE_NAMES, language_code
from whisper_live.session.events import Event, Final, Notice, Segment, Transcribed, speaker_number

WARNING_HEADER = "X-Warning"
MODEL_HEADER = "X-Model"
_MAX_HEADER_CHARACTERS = 2000
"""Proxies refuse a response whose headers are much longer."""
_NAMES, _REFERENCES = "known_speaker_names", "known_speaker_references"
_CHUNKING = {
    "chunking_strategy[threshold]": "threshold",
    "chunking_strategy[prefix_padding_ms]": "speech_pad_ms",
    "chunking_strategy[silence_duration_ms]": "min_silence_duration_ms",
}
"""The key of `vad_parameters` for each field of OpenAI's `server_vad` object."""
MAX_REFERENCE_BYTES = 2**22
_MEDIA_TYPES = {"text": "text/plain", "srt": "text/plain", "vtt": "text/vtt"}


class Form(NamedTuple):
    """The fields of a multipart form, and the name of the file in its field `file`."""

    items: Sequence[tuple[str, str | BinaryIO]]
    file_name: str


class Upload(AdapterOptions):
    synonyms: ClassVar = AdapterOptions.synonyms | {"keywords": "hotwords"}
    inert: ClassVar = "token", "file", "chunking_strategy", "chunking_strategy[type]"  # We always cut at pauses.
    lacks: ClassVar = {"turn_detection": "a file has no turns to end", "include": "this server gives no logprobs"}

    response_format: Literal["json", "text", "srt", "vtt", "verbose_json", "diarized_json"] = "json"
    timestamp_granularities: Annotated[tuple[Literal["word", "segment"], ...], BeforeValidator(split_at_commas)] = ()
    word_timestamps: bool = False
    temperature: Annotated[float, Field(ge=0, le=1)] = 0
    stream: bool = False
    known_speaker_names: Annotated[tuple[SpeakerName, ...], Field(max_length=MAX_SPEAKERS)] = ()
    known_speaker_references: Annotated[tuple[Clip, ...], Field(max_length=MAX_SPEAKERS, repr=False)] = ()

    @property
    def wants_words(self) -> bool:
        return self.word_timestamps or "word" in self.timestamp_granularities

    def setup(self, info: ConnectionInfo, translate: bool) -> Setup:
        form = self.response_format
        if len(self.known_speaker_references) != len(self.known_speaker_names):
            raise FieldError(_REFERENCES, f"there must be one for each of {_NAMES}")
        if self.translate_to and not form.endswith("json"):
            raise FieldError("translate_to", "it needs the response_format json, verbose_json or diarized_json")
        if self.speakers and form == "json":
            raise FieldError("response_format", "json has no place for speakers. Use diarized_json or verbose_json")
        # Subtitles need word times to break lines, but the words of a translation have no meaningful times.
        word_times = self.wants_words or (form in ("srt", "vtt") and not translate)
        session = self.session(translate=translate, word_times=word_times, live=False)
        known = tuple(zip(self.known_speaker_names, self.known_speaker_references, strict=True))
        setup = self.build_setup(info, session, AudioFormat(CONTAINER), known=known, whole=True)
        warnings = list(setup.warnings)
        if self.temperature:  # Not refused, because apps send their own default.
            warnings.append("temperature has no effect: this server never samples")
        if self.wants_words and form not in ("verbose_json", "srt", "vtt"):
            warnings.append(f"timestamp_granularities has no effect on {form}. Word times come with verbose_json")
        if self.stream and form in ("srt", "vtt"):
            warnings.append(f"response_format {form} has no effect with stream, whose events hold plain text")
        return replace(setup, warnings=tuple(warnings))


def parse_form(items: Iterable[tuple[str, str | BinaryIO]]) -> Upload:
    """Validate the fields of a form and of its query, or raise a FieldError."""
    given: list[tuple[str, Any]] = []
    vad_parameters: Message = {}
    for name, value in items:
        if name.removesuffix("[]") == _REFERENCES:  # OpenAI's clients send data URLs, and WhisperLive's send files.
            given += [(name, _reference(value)), ("speakers", True)]
        elif name in _CHUNKING:
            vad_parameters[_CHUNKING[name]] = value
        else:
            given.append((name, value))
    if ("response_format", "diarized_json") in given:
        given.append(("speakers", True))
    return Upload.read([*given, ("chunking_strategy.vad_parameters", vad_parameters)])


def _reference(given: str | BinaryIO) -> str | bytes:
    content = given if isinstance(given, str) else given.read(MAX_REFERENCE_BYTES + 1)
    if len(content) > MAX_REFERENCE_BYTES:
        raise FieldError(_REFERENCES, f"one is larger than the limit of {MAX_REFERENCE_BYTES // 2**20} MiB")
    return content


class Transcriptions(Protocol):
    """Its one message is the form's fields. It answers with one body or, for `stream=true`, with server-sent events."""

    sends_warnings = True
    translate = False

    def __init__(self, info: ConnectionInfo) -> None:
        super().__init__(info)
        self._upload = Upload.read(())
        self._segments: list[Segment] = []
        self._channels: list[int | None] = []
        """For each segment. None unless the channels are separate."""
        self._translations: list[Translation] = []
        self._warnings: list[str] = []
        self._streaming = False

    def receive(self, message: Form) -> Iterator[Command]:
        values = [value for name, value in message.items if name.removesuffix("[]") != _REFERENCES]
        if sum(not isinstance(value, str) for value in values) > 1:
            raise FieldError("file", "a request can hold only one recording to transcribe")
        if isinstance(file := dict(message.items).get("file", ""), str):
            raise FieldError("file", "it must hold the recording, sent as a file")
        self._upload = upload = parse_form([*message.items, *self.info.query])
        self.translate = self.translate or upload.task == "translate"
        yield replace(upload.setup(self.info, self.translate), file=file, file_name=message.file_name)

    def opened(self, opened: Opened) -> list[Reply]:
        self.headers[MODEL_HEADER] = header_value(opened.model)
        return []

    def encode(self, events: Sequence[Event], channel: int) -> Iterator[Reply]:
        for event in events:
            if isinstance(event, Notice):
                self._warnings.append(event.message)
            elif isinstance(event, Final) and event.segment.text:
                self._segments.append(event.segment)
                self._channels.append(channel if self._upload.separate_channels else None)
                if self._upload.stream:
                    yield self._event(self._delta(len(self._segments) - 1))
                if self._upload.stream and self._upload.response_format == "diarized_json":
                    yield self._event(self._diarized(len(self._segments) - 1))
        if self._upload.stream and not isinstance(last := events[-1], Notice):
            # A comment keeps proxies from timing out in a long silence, or while the text waits for its speakers.
            comment = ""
            if isinstance(last, Transcribed) and self.file_duration_s:
                comment = f" transcribed {seconds(last.until_sample)} of {self.file_duration_s:.3f} s"
            yield self._event(comment)

    def translated(self, translation: Translation) -> list[Reply]:
        self._translations.append(translation)
        return []

    def finish(self) -> Iterator[Reply]:
        if self._upload.stream:
            done = {"type": "transcript.text.done", "text": text_of(self._segments)} | languages_of(self._segments)
            yield self._event(done | self._translation_fields() | warnings_of(self._warnings))
            yield Reply("data: [DONE]\n\n")
        else:
            media_type = _MEDIA_TYPES.get(self._upload.response_format, "application/json")
            warning = header_value("; ".join(self._warnings))[:_MAX_HEADER_CHARACTERS]
            headers = self.headers | ({WARNING_HEADER: warning} if warning else {})
            yield Reply(self._body, 200, media_type, headers)

    def refuse(self, failure: Failure) -> Reply:
        body = json.dumps(error(failure.message, failure.status, failure.field))
        return Reply(f"data: {body}\n\n" if self._streaming else body, failure.status, headers=failure.headers)

    def _event(self, message: Message | str) -> Reply:
        """A server-sent event. A string gives a comment."""
        self._streaming = True
        text = f"data: {json.dumps(message)}\n\n" if isinstance(message, dict) else f":{message}\n\n"
        headers = self.headers | {"Cache-Control": "no-store", "X-Accel-Buffering": "no"}
        return Reply(text, 200, "text/event-stream", headers, last=False)

    def _delta(self, index: int) -> Message:
        segment, channel = self._segments[index], self._channels[index]
        delta: Message = {"type": "transcript.text.delta", "delta": segment.text if index else segment.text.lstrip()}
        if self._upload.response_format == "verbose_json":
            delta["segment"] = _verbose(index, segment, channel, self._upload)
            delta |= {"duration": round(self.file_duration_s, 3)} if self.file_duration_s else {}
        elif self._upload.response_format == "diarized_json":
            delta["segment_id"] = f"seg_{index}"
        return delta if channel is None else delta | {"channel": channel}

    def _diarized(self, index: int) -> Message:
        fields = {"type": "transcript.text.segment", **diarized(self._segments[index], f"seg_{index}")}
        return fields if self._channels[index] is None else fields | {"channel": self._channels[index]}

    def _body(self) -> str:
        upload, segments, form = self._upload, self._segments, self._upload.response_format
        if form == "text" and not upload.speakers:
            return text_of(segments) + "\n"
        if form in _MEDIA_TYPES:
            timed = list(map(_in_seconds, segments, self._channels))
            return transcripts.render(timed, "txt" if form == "text" else form)
        reply: Message = {"text": text_of(segments), "usage": usage(self.received_samples)}
        details = {"task": "translate" if self.translate else "transcribe", "duration": seconds(self.received_samples)}
        if form == "json":
            reply |= {} if self.translate else languages_of(segments)
        elif form == "diarized_json":
            reply |= details | {"segments": list(map(self._diarized, range(len(segments))))}
        else:
            code = "en" if self.translate else segments[-1].language if segments else upload.language
            reply |= details | {"language": LANGUAGE_NAMES.get(language_code(code) or "", "")}
            reply["segments"] = [_verbose(at, each, self._channels[at], upload) for at, each in enumerate(segments)]
            if upload.wants_words:
                reply["words"] = [word for segment in reply["segments"] for word in segment["words"]]
        return json.dumps(reply | self._translation_fields() | warnings_of(self._warnings), ensure_ascii=False)

    def _speaker(self, segment: Segment) -> Message:
        lettered = self._upload.response_format == "diarized_json"
        return {"speaker": _speaker_letter(segment)} if lettered else speaker_field(segment)

    def _translation_fields(self) -> Message:
        translations = {}
        for language in self._upload.translate_to:
            parts = [part for part in self._translations if part.language == language]
            segments = [
                {"start": seconds(part.source.start_sample), "end": seconds(part.source.end_sample), "text": part.text}
                | self._speaker(part.source)
                | ({"channel": part.channel} if self._upload.separate_channels else {})
                for part in parts
            ]
            translations[language] = {"text": "".join(part.text for part in parts).strip(), "segments": segments}
        return {"translations": translations} if translations else {}


class Translations(Transcriptions):
    translate = True


def error(message: str, status: int, field: str | None = None, code: str | None = None) -> Message:
    kind = "invalid_request_error" if status < 500 else "server_error"
    return {"error": {"message": message, "type": kind, "param": field, "code": code}}


def usage(sample_count: int) -> Message:
    return {"type": "duration", "seconds": seconds(sample_count)}


def text_of(segments: Iterable[Segment]) -> str:
    return "".join(segment.text for segment in segments).strip()


def languages_of(segments: Iterable[Segment]) -> Message:
    return {"languages": [{"code": code} for code in dict.fromkeys(segment.language for segment in segments)]}


def warnings_of(warnings: Sequence[str]) -> Message:
    return {"warnings": list(warnings)} if warnings else {}


def diarized(segment: Segment, segment_id: str) -> Message:
    """The fields of a segment with a speaker, which uploads and Realtime sessions share."""
    times = {"start": seconds(segment.start_sample), "end": seconds(segment.end_sample)}
    return {"id": segment_id, **times, "speaker": _speaker_letter(segment), "text": segment.text}


def _speaker_letter(segment: Segment) -> str:
    """A, B and so on, then AA, as at OpenAI. Its clients require a string even where there is no label."""
    if (number := speaker_number(segment.speaker or "")) is None:
        return segment.speaker or "unknown"
    rounds, letter = divmod(number, len(ascii_uppercase))
    return ascii_uppercase[letter] * (rounds + 1)


def _in_seconds(segment: Segment, channel: int | None) -> transcripts.Segment:
    words = tuple(
        transcripts.Word(word.text, seconds(word.start_sample), seconds(word.end_sample), round(word.probability, 4))
        for word in segment.words
    )
    return transcripts.Segment(
        segment.text, seconds(segment.start_sample), seconds(segment.end_sample), words, None, channel, segment.speaker
    )


def _verbose(index: int, segment: Segment, channel: int | None, upload: Upload) -> Message:
    timed, text = _in_seconds(segment, channel), segment.text.encode()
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
        **speaker_field(segment),
    }
    if upload.wants_words:  # WhisperLive's users read them here, and OpenAI's at the top.
        fields["words"] = [
            {"word": word.text.strip(), "start": word.start, "end": word.end, "probability": word.probability}
            | speaker_field(segment)
            for word in timed.words
        ]
    return fields if channel is None else fields | {"channel": channel}
