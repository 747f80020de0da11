"""Deepgram's prerecorded API, at POST /v1/listen."""

import hashlib
import json
import statistics
import uuid
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Annotated, Any, BinaryIO, ClassVar, TypeVar, cast

from pydantic import Field

from whisper_live.audio.format import CONTAINER, AudioFormat
from whisper_live.audio.headers import begins_container
from whisper_live.errors import OptionError
from whisper_live.protocols.base import Command, ConnectionInfo, Reply
from whisper_live.protocols.deepgram import DeepgramRequest, words_of
from whisper_live.protocols.deepgram_query import ListenQuery
from whisper_live.protocols.fields import Message
from whisper_live.recognition.languages import UNSPACED_LANGUAGES
from whisper_live.recognition.sentences import ends_sentence
from whisper_live.session.events import Event, Final, Notice, Segment

_PARAGRAPH_PAUSE_S = 2.0
_PARAGRAPH_SENTENCES = 6

_Item = TypeVar("_Item")


class FileQuery(ListenQuery):
    lacks: ClassVar = ListenQuery.lacks | {"turn_detection": "a file has no turns to end"}

    utterances: bool = False
    utt_split: Annotated[float, Field(ge=0)] = 0.8
    paragraphs: bool = False


class DeepgramPrerecorded(DeepgramRequest):
    """Its one message is the request's body, as a file."""

    takes_form = False

    def __init__(self, info: ConnectionInfo) -> None:
        super().__init__(info)
        self._segments: defaultdict[int, list[Segment]] = defaultdict(list)

    def start(self) -> list[Command]:
        self._query = FileQuery.read(self.info.query)
        return []

    def receive(self, message: BinaryIO) -> Iterator[Command]:
        self._file, head, query = message, message.read(64), self._query
        message.seek(0)
        if head.lstrip().startswith(b'{"') or head.split()[:1] == [b"{"]:
            raise OptionError("This server fetches no URL for a client. Send the audio itself as the body")
        audio = AudioFormat(CONTAINER) if begins_container(head) else query.audio()
        session = query.session(word_times=True, live=False, partials=False)
        yield replace(query.build_setup(self.info, session, audio, whole=True), file=message)

    def encode(self, events: Sequence[Event], channel: int) -> list[Reply]:
        self.warnings += [event.message for event in events if isinstance(event, Notice)]
        self._segments[channel] += [
            event.segment for event in events if isinstance(event, Final) and event.segment.text
        ]
        return []

    def finish(self) -> Iterator[Reply]:
        yield Reply(self._body, headers=self.headers)

    def _body(self) -> str:
        self._file.seek(0)
        digest = hashlib.file_digest(cast(Any, self._file), "sha256")  # BinaryIO does not declare readinto.
        metadata = self.summary(digest.hexdigest())
        metadata |= {"models": [self.model_uuid], "model_info": {self.model_uuid: self.model_info}}
        if any(segment.speaker for segments in self._segments.values() for segment in segments):
            metadata["diarize_info"] = {"model_uuid": self.model_uuid, "arch": "embedding clustering"}
        return json.dumps({"metadata": metadata, "results": self._results()})

    def _results(self) -> Message:
        def ends_utterance(words: list[Message], following: Message) -> bool:
            pause_s: float = following["start"] - words[-1]["end"]
            return pause_s >= query.utt_split or _speaker(following) != _speaker(words[-1])

        query = self._query
        channels: list[Message] = []
        utterances: list[Message] = []
        for channel in range(self.channel_count):
            segments = self._segments[channel]
            language = max(segments, key=lambda segment: len(segment.text)).language if segments else None
            space = "" if language in UNSPACED_LANGUAGES else " "
            words = [word for segment in segments for word in words_of(segment)]
            best = _passage(words, "".join(segment.text for segment in segments), query)
            if query.paragraphs or query.smart_format:
                best["paragraphs"] = _paragraphs(words, space, language or "en")
            detected = {"detected_language": language} if query.detect_language else {}
            channels.append({"alternatives": [best], **detected})
            for group in _groups(words, ends_utterance):
                utterance = {"id": str(uuid.uuid4()), "channel": channel, **_times(group)}
                utterances.append(utterance | _passage(group, _text(group, space), query) | _speaker(group[0]))
        utterances.sort(key=lambda utterance: utterance["start"])
        return {"channels": channels} | ({"utterances": utterances} if query.utterances else {})


def _paragraphs(words: list[Message], space: str, language: str) -> Message:
    def ends_paragraph(sentences: list[list[Message]], following: list[Message]) -> bool:
        pause_s: float = following[0]["start"] - sentences[-1][-1]["end"]
        other_speaker = _speaker(following[0]) != _speaker(sentences[-1][-1])
        return pause_s >= _PARAGRAPH_PAUSE_S or len(sentences) >= _PARAGRAPH_SENTENCES or other_speaker

    def is_last(sentence: list[Message], following: Message) -> bool:
        last, next_word = sentence[-1]["punctuated_word"], space + following["punctuated_word"]
        return ends_sentence(last, next_word, language) or _speaker(following) != _speaker(sentence[-1])

    sentences = _groups(words, is_last)
    paragraphs: list[Message] = [
        {
            "start": group[0][0]["start"],
            "end": group[-1][-1]["end"],
            "num_words": sum(map(len, group)),
            "sentences": [{"text": _text(sentence, space), **_times(sentence)} for sentence in group],
        }
        | _speaker(group[0][0])
        for group in _groups(sentences, ends_paragraph)
    ]
    texts = (
        (f"Speaker {paragraph['speaker']}: " if "speaker" in paragraph else "")
        + space.join(sentence["text"] for sentence in paragraph["sentences"])
        for paragraph in paragraphs
    )
    return {"transcript": "\n\n".join(texts), "paragraphs": paragraphs}


def _groups(items: Sequence[_Item], ends_before: Callable[[list[_Item], _Item], bool]) -> list[list[_Item]]:
    groups: list[list[_Item]] = []
    for item in items:
        if not groups or ends_before(groups[-1], item):
            groups.append([])
        groups[-1].append(item)
    return groups


def _text(words: list[Message], space: str) -> str:
    return space.join(word["punctuated_word"] for word in words)


def _passage(words: list[Message], text: str, query: FileQuery) -> Message:
    return {
        "transcript": query.text(text),
        "confidence": round(statistics.fmean(word["confidence"] for word in words), 4) if words else 0.0,
        "words": words,
    }


def _speaker(word: Message) -> Message:
    return {"speaker": word["speaker"]} if "speaker" in word else {}


def _times(words: list[Message]) -> Message:
    return {"start": words[0]["start"], "end": words[-1]["end"]}
