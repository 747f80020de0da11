"""On each route, every option has an effect or is refused. The cases are made from the declarations.

Each protocol is played without I/O, against a stand-in for the connection. `test_options_live.py` has real servers.
"""

import inspect
import io
import json
import re
from dataclasses import replace
from typing import NamedTuple

import pytest
from deepgram.listen.v1.client import V1Client
from deepgram.listen.v1.media.client import MediaClient
from deepgram.listen.v2.client import V2Client
from openai.types.audio.transcription_create_params import TranscriptionCreateParamsStreaming
from wyoming.event import Event as WyomingEvent

from tests.servers import ROOT
from whisper_live.enrich.speakers.options import SavedSpeakers, pack_state
from whisper_live.enrich.translation import Translation
from whisper_live.errors import OptionError
from whisper_live.protocols.base import ConnectionInfo, Opened, Reply, Setup
from whisper_live.protocols.deepgram import Deepgram
from whisper_live.protocols.deepgram_flux import Flux, FluxQuery
from whisper_live.protocols.deepgram_prerecorded import DeepgramPrerecorded, FileQuery
from whisper_live.protocols.deepgram_query import LiveQuery
from whisper_live.protocols.handshake import Handshake
from whisper_live.protocols.openai import Form, Transcriptions, Translations, Upload
from whisper_live.protocols.options import Options
from whisper_live.protocols.realtime import Realtime
from whisper_live.protocols.realtime_settings import Settings
from whisper_live.protocols.vosk import Vosk, VoskOptions
from whisper_live.protocols.whisperlive import WhisperLive
from whisper_live.protocols.wyoming import Transcribe, Wyoming
from whisper_live.recognition.requests import Word
from whisper_live.server.app import SOCKETS, UPLOADS
from whisper_live.session.events import Final, Notice, Segment, TurnEnded, TurnPaused, TurnStarted

DECLARATIONS = {
    WhisperLive: Handshake,
    Transcriptions: Upload,
    Translations: Upload,
    Realtime: Settings,
    Deepgram: LiveQuery,
    DeepgramPrerecorded: FileQuery,
    Flux: FluxQuery,
    Vosk: VoskOptions,
    Wyoming: Transcribe,
}
PCM = {"encoding": "linear16", "sample_rate": 16_000}
BASELINES = {
    Transcriptions: {"response_format": "verbose_json"},
    Translations: {"response_format": "verbose_json"},
    Deepgram: PCM,
    DeepgramPrerecorded: PCM,
    Flux: PCM,
}
# A value other than the default, for each option that is not a switch. A new option fails until it has one here.
VALUES = {
    **dict.fromkeys(["uid", "model", "initial_prompt", "context"], "base"),
    **dict.fromkeys(["hotwords", "transcript_names", "transcript_terms", "known_speaker_names"], ("Ada",)),
    **dict.fromkeys(["audio_track", "channels", "max_speakers", "max_alternatives", "time_offset"], 2),
    **dict.fromkeys(["diarization_threshold", "eot_threshold", "temperature"], 0.8),
    **dict.fromkeys(["endpointing", "eot_timeout_ms", "utterance_end_ms"], 900),
    **dict.fromkeys(["language", "target_language"], "de"),
    **dict.fromkeys(["languages", "translate_to"], ("de", "fr")),
    **dict.fromkeys(["latency", "delay"], "low"),
    **dict.fromkeys(["audio_format", "encoding"], "alaw"),
    "channel_offsets": (0, 2),
    "eager_eot_threshold": 0.4,
    "format": "g711_ulaw",
    "known_speaker_references": ("AAAA",),
    "known_speakers": ({"name": "Ada", "audio_base64": "AAAA"},),
    "redact": ("pci",),
    "replace": ("ada:Ada",),
    "response_format": "srt",
    "sample_rate": 44_100,
    "send_last_n_segments": 1,
    "shown": {"first_speaker": 1},
    "speaker_state": pack_state(0, SavedSpeakers("model", 3, {})),
    "task": "translate",
    "timestamp_granularities": ("word",),
    "turn_detection": "semantic",
    "turns": {"type": "semantic_vad"},
    "untranslated": ({"text": " Hi.", "start": 0, "end": 1, "target_language": "de"},),
    "utt_split": 30,
    "vad_parameters": {"onset": 0.3},
}
# What an option needs beside it.
NEEDS = {
    **{option: {"speakers": True} for option in ("max_speakers", "diarization_threshold", "speaker_state")},
    **{option: {"separate_channels": True} for option in ("channel_offsets", "loopback")},
    "known_speaker_names": {"known_speaker_references": ("AAAA",)},
    "known_speaker_references": {"known_speaker_names": ("Ada",)},
    "smart_format": {"punctuate": False},
    "target_language": {"enable_translation": True},
    "utt_split": {"utterances": True},
}
MUST_SHOW_IN_REPLIES = "speakers", "separate_channels", "translate_to"
ALWAYS_SO = {(Translations, "task"), (Flux, "turn_detection")}
ONLY_WARNED_OF = {"temperature"}
"""Apps send their own default for it, so a refusal would lock them out."""


class Outcome(NamedTuple):
    setup: Setup
    replies: str


def as_text(fields):
    """The items of a query or a form."""
    pairs = [(name, item) for name, value in fields.items() for item in (value if type(value) is tuple else [value])]
    return [(name, item if isinstance(item, str) else json.dumps(item)) for name, item in pairs]


def client_messages(protocol, fields):
    """What a client sends in order to give these options in the protocol's own place for them."""
    audio = {"rate": 16_000, "width": 2, "channels": 1}
    return {
        WhisperLive: [json.dumps(fields)],
        Transcriptions: [Form([("file", io.BytesIO()), *as_text(fields)], "")],
        Translations: [Form([("file", io.BytesIO()), *as_text(fields)], "")],
        Realtime: [json.dumps({"type": "session.update", "session": fields})],
        DeepgramPrerecorded: [io.BytesIO(b"audio")],
        Flux: [json.dumps({"type": "Configure", **fields}), b"audio"],
        Vosk: [json.dumps({"config": fields})],
        Wyoming: [WyomingEvent("transcribe", json.loads(json.dumps(fields))), WyomingEvent("audio-start", audio)],
    }.get(protocol, [])


def play(protocol, query=None, body=None):
    """Give the options, and then the events of two turns, as a connection would for the resulting Setup."""
    instance = protocol(ConnectionInfo(query=as_text(query or {}), has_translator=True))
    commands = list(instance.start())
    for message in client_messages(protocol, body or {}):
        commands += instance.receive(message)
    replies = [command for command in commands if isinstance(command, dict)]
    for reply in replies:
        if reply.get("type") in ("error", "ConfigureFailure"):
            raise OptionError(reply.get("description") or reply["error"]["message"])
    setup = [command for command in commands if isinstance(command, Setup)][-1]
    # An echo of the settings is no effect.
    replies = [reply for reply in replies if "warnings" in reply or reply.get("type") == "Warning"]
    instance.channel_count = 2 if setup.enrichment.separate_channels else 1
    replies += instance.opened(Opened(setup.options, "tiny", "test"))
    for turn, start in enumerate([0, 160_000]):
        word, end = Word(" Hello.", start, start + 8000, 1), start + 8000
        speaker = f"SPEAKER_0{turn}" if setup.enrichment.speakers else None
        segment = Segment(start, end, word.text, "en", (word,) * setup.options.word_times, speaker=speaker)
        events = [TurnStarted(start), Final(segment, end), TurnPaused(end, 0.5), TurnEnded(end, 0.5)]
        replies += instance.encode([*map(Notice, setup.warnings), *events], turn % instance.channel_count)
        for language in setup.enrichment.translate_to:
            replies += instance.translated(Translation(source=segment, channel=0, language=language, text=" Hallo."))
        instance.received_samples = start + 80_000
        replies += instance.audio_received()
    replies += instance.finish()
    bodies = [reply.body if isinstance(reply, Reply) else reply for reply in replies]
    text = json.dumps([body() if callable(body) else body for body in bodies])
    return Outcome(replace(setup, file=None), re.sub(r"[0-9a-f-]{20,}|\d{4}-\d\d-\d\dT[\d:.]+Z", "", text))


def places(protocol):
    """Where a client can put options."""
    return [
        place
        for place, absent in [("query", [Wyoming]), ("body", [Deepgram, DeepgramPrerecorded])]
        if protocol not in absent
    ]


def attempt(protocol, place, fields):
    baseline = BASELINES.get(protocol, {})
    if protocol is not Flux:  # Its `Configure` replaces a value of the query. Elsewhere two values are refused.
        baseline = {name: value for name, value in baseline.items() if name not in fields}
    return play(protocol, baseline, fields) if place == "body" else play(protocol, baseline | fields)


def other_value(protocol, option):
    declaring = (each for each in [DECLARATIONS[protocol], *DECLARATIONS.values()] if option in each.model_fields)
    default = next(declaring).model_fields[option].default
    return not default if isinstance(default, bool) and option not in VALUES else VALUES[option]


def verdict(protocol, place, name, value, option):
    """Return "refused", "warned of" or "honoured", or None if the option is ignored."""
    needs = NEEDS.get(option, {})
    try:
        outcome = attempt(protocol, place, {name: value} | needs)
    except OptionError as error:
        return "refused" if name in str(error) else f"refused without its name: {error}"
    if any(name in warning for warning in outcome.setup.warnings) or re.search(
        f"option '[a-z.]*{name}'", outcome.replies
    ):
        return "warned of"
    try:
        without = attempt(protocol, place, needs)
    except OptionError:
        return "honoured"
    differs = outcome.replies != without.replies if option in MUST_SHOW_IN_REPLIES else outcome != without
    return "honoured" if differs else None


ROUTES = [(protocol, place) for protocol in DECLARATIONS for place in places(protocol)]
each_route = pytest.mark.parametrize(("protocol", "place"), ROUTES)


def test_every_route_is_tested():
    assert set(DECLARATIONS) == {*SOCKETS.values(), *UPLOADS.values(), Wyoming}


@each_route
def test_the_same_request_has_the_same_outcome(protocol, place):
    """Otherwise any option would seem to have an effect."""
    assert attempt(protocol, place, {}) == attempt(protocol, place, {})


@each_route
def test_every_option_has_an_effect_or_is_refused(protocol, place):
    declared = DECLARATIONS[protocol]
    names = {*Handshake.model_fields, *declared.model_fields, *declared.synonyms} - set(declared.inert)
    verdicts = {}
    for name in names - ONLY_WARNED_OF:
        option = declared.synonyms.get(name, name)
        if (protocol, option) not in ALWAYS_SO:
            verdicts[name] = verdict(protocol, place, name, other_value(protocol, option), option)
    assert {name: each for name, each in verdicts.items() if each not in ("honoured", "refused")} == {}
    everywhere = {"model", "language", "languages", "initial_prompt", "hotwords", "latency", "redact", "replace"}
    assert {verdicts[name] for name in everywhere} == {"honoured"}


@each_route
def test_no_option_of_another_route_or_of_an_sdk_is_ignored_in_silence(protocol, place):
    calls = V1Client.connect, V2Client.connect, MediaClient.transcribe_file
    sdk_names = {name for call in calls for name in inspect.signature(call).parameters}
    sdk_names |= set(TranscriptionCreateParamsStreaming.__annotations__)
    own = DECLARATIONS[protocol]
    known = {option for each in DECLARATIONS.values() for option in each.model_fields}
    covered = {*Handshake.model_fields, *own.model_fields, *own.synonyms, *own.inert} - ONLY_WARNED_OF
    verdicts = {
        name: verdict(protocol, place, name, other_value(protocol, name) if name in known else "true", None)
        for name in (known | sdk_names) - covered - {"self", "request", "request_options", "file"}
    }
    assert {name: each for name, each in verdicts.items() if each not in ("honoured", "refused", "warned of")} == {}


@each_route
def test_a_misspelt_option_is_named_and_a_misspelt_redaction_is_refused(protocol, place):
    for name, value, meant in ("hot_words", "Ada", "hotwords"), ("use_vda", False, "use_vad"):
        try:
            told = str(attempt(protocol, place, {name: value}))
        except OptionError as error:
            told = str(error)
        assert re.search(f"{name}.*Did you mean {meant}", told)
    for name in "redcat", "redaction", "redact_pii", "Redact":
        assert verdict(protocol, place, name, "pci", None) == "refused"


@each_route
@pytest.mark.parametrize(("given", "script"), [("zh-Hans", "zh-CN"), ("zh-TW", "zh-TW"), ("zh-HK", "zh-HK")])
def test_a_chinese_tag_keeps_its_script(protocol, place, given, script):
    for fields in {"language": given}, {"languages": (given, "en")}:
        options = attempt(protocol, place, fields).setup.options
        assert (options.languages[0], options.chinese_script) == ("zh", script)


@pytest.mark.parametrize("protocol", [protocol for protocol in DECLARATIONS if len(places(protocol)) == 2])
def test_redaction_adds_up(protocol):
    query = BASELINES.get(protocol, {}) | {"redact": ("pci", "ssn")}
    assert set(play(protocol, query, {"redact": "numbers"}).setup.enrichment.redact) == {"pci", "ssn", "numbers"}
    assert play(protocol, query, {"redact": ()}).setup.enrichment.redact == ("pci", "ssn")


def test_the_address_and_the_handshake_may_differ_only_in_a_default():
    body = {"language": None, "speakers": False, "use_vad": False, "model": "base"}
    setup = play(WhisperLive, {"language": "de", "speakers": True, "use_vad": False, "token": "key"}, body).setup
    assert (setup.options.languages, setup.options.use_vad, setup.model) == (("de",), False, "base")
    assert (bool(setup.enrichment.speakers), setup.warnings) == (True, ())
    with pytest.raises(OptionError, match="model: it is given twice"):
        play(WhisperLive, {"model": "tiny"}, body)


@pytest.mark.parametrize("protocol", [protocol for protocol in DECLARATIONS if protocol is not WhisperLive])
def test_the_docs_say_what_a_route_cannot_carry(protocol):
    page = (ROOT / "docs/adapters.md").read_text().partition("## Options on every route")[2].partition("\n## ")[0]
    assert set(re.findall(r"`(\w+)`", page.partition("They can stand")[0])) == {*Options.model_fields, "prompt"}
    title = {Flux: "Deepgram Flux", DeepgramPrerecorded: "Deepgram prerecorded", Realtime: "OpenAI Realtime"}
    title = "OpenAI uploads" if DECLARATIONS[protocol] is Upload else title.get(protocol, protocol.__name__)
    listed = set(re.findall(r"`(\w+)`", re.search(rf"^\| {title} \|(.*?)\|", page, re.M)[1]))
    lacking = DECLARATIONS[protocol].lacks.keys() & Options.model_fields.keys()
    assert listed == lacking - {"max_speakers", "diarization_threshold"}
