"""The declarations of what the HTTP routes answer."""

from typing import Literal, NotRequired

from whisper_live.server.routes.descriptions.schemas import Described


class Health(Described):
    status: Literal["ok"]
    product: str
    version: str


class Readiness(Described):
    ready: bool


class ErrorDetails(Described):
    message: str
    type: Literal["invalid_request_error", "server_error"]
    param: str | None
    """The field that is at fault."""
    code: str | None


class Error(Described):
    error: ErrorDetails


class Model(Described):
    id: str
    object: Literal["model"]
    created: int
    owned_by: str


class ModelList(Described):
    object: Literal["list"]
    data: list[Model]


class _Span(Described):
    start: float
    """Seconds from the start of the audio."""
    end: float


class Word(_Span):
    word: str
    probability: float
    speaker: NotRequired[str]


class Segment(_Span):
    text: str
    speaker: NotRequired[str]
    channel: NotRequired[int]


class VerboseSegment(Segment):
    id: int
    seek: int
    language: str
    tokens: list[int]
    temperature: float
    avg_logprob: float
    compression_ratio: float
    no_speech_prob: float
    words: NotRequired[list[Word]]


class DiarizedSegment(Segment):
    type: Literal["transcript.text.segment"]
    id: str


class Translation(Described):
    text: str
    segments: list[Segment]


class Usage(Described):
    type: Literal["duration"]
    seconds: float


class Language(Described):
    code: str


class _Whole(Described):
    text: str
    translations: NotRequired[dict[str, Translation]]
    """By language, with `translate_to`."""
    warnings: NotRequired[list[str]]


class Transcription(_Whole):
    """For the response_format json."""

    usage: Usage
    languages: NotRequired[list[Language]]


class _Detailed(_Whole):
    usage: Usage
    task: Literal["transcribe", "translate"]
    duration: float


class VerboseTranscription(_Detailed):
    """For the response_format verbose_json."""

    language: str
    """Its name in English."""
    segments: list[VerboseSegment]
    words: NotRequired[list[Word]]


class DiarizedTranscription(_Detailed):
    """For the response_format diarized_json."""

    segments: list[DiarizedSegment]


class TextDelta(Described):
    """With `stream`, one comes for each segment."""

    type: Literal["transcript.text.delta"]
    delta: str
    channel: NotRequired[int]
    segment: NotRequired[VerboseSegment]
    duration: NotRequired[float]
    segment_id: NotRequired[str]


class TextDone(_Whole):
    type: Literal["transcript.text.done"]
    languages: list[Language]


class DeepgramError(Described):
    err_code: str
    err_msg: str
    request_id: str


class DeepgramWord(_Span):
    word: str
    punctuated_word: str
    confidence: float
    speaker: NotRequired[int]


class DeepgramSentence(_Span):
    text: str


class DeepgramParagraph(_Span):
    num_words: int
    sentences: list[DeepgramSentence]
    speaker: NotRequired[int]


class DeepgramParagraphs(Described):
    transcript: str
    paragraphs: list[DeepgramParagraph]


class _Passage(Described):
    transcript: str
    confidence: float
    words: list[DeepgramWord]


class DeepgramAlternative(_Passage):
    paragraphs: NotRequired[DeepgramParagraphs]


class DeepgramUtterance(_Passage, _Span):
    id: str
    channel: int
    speaker: NotRequired[int]


class DeepgramChannel(Described):
    alternatives: list[DeepgramAlternative]
    detected_language: NotRequired[str | None]


class DeepgramResults(Described):
    channels: list[DeepgramChannel]
    utterances: NotRequired[list[DeepgramUtterance]]


class DeepgramMetadata(Described):
    transaction_key: str
    request_id: str
    sha256: str
    created: str
    duration: float
    channels: int
    models: list[str]
    model_info: dict[str, dict[str, str]]
    diarize_info: NotRequired[dict[str, str]]
    warnings: NotRequired[list[dict[str, str]]]


class DeepgramTranscription(Described):
    metadata: DeepgramMetadata
    results: DeepgramResults


class Caption(Segment):
    """The data of a broadcast's event `final`."""

    language: NotRequired[str]


class PartialCaption(Described):
    """The data of a broadcast's event `partial`. An empty text withdraws the last one."""

    text: str
    committed: int
    """How many leading code points will never change."""
    start: NotRequired[float]
    end: NotRequired[float]
    language: NotRequired[str]
    speaker: NotRequired[str]
    channel: NotRequired[int]
    other_channels: NotRequired[list["PartialCaption"]]


class BroadcastStatus(Described):
    """The data of a broadcast's event `status`."""

    state: Literal["live", "waiting", "revoked"]
