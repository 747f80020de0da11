import base64
import json
import re
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.protocols.adapters import started
from tests.servers import ROOT
from tests.session.fakes import CAPABILITIES, Rig, speak
from whisper_live.errors import OptionError
from whisper_live.models.whisper.family import Whisper
from whisper_live.protocols.base import ConnectionInfo
from whisper_live.protocols.handshake import Handshake, HandshakeError, parse_handshake
from whisper_live.protocols.options import VadParameters
from whisper_live.protocols.whisperlive import WhisperLive
from whisper_live.session.events import LanguageDetected, Notice
from whisper_live.session.options import SessionOptions, VadOptions, supported_options
from whisper_live.session.session import Session

VAD_KEYS = [key for field in VadParameters.model_fields.values() for key in field.validation_alias.choices]
SCALARS = st.none() | st.booleans() | st.integers() | st.floats() | st.floats(0, 1) | st.text(max_size=5)
VALUES = SCALARS | st.lists(SCALARS, max_size=2) | st.dictionaries(st.sampled_from(VAD_KEYS), SCALARS, max_size=2)


def parse(**fields):
    return parse_handshake(json.dumps(fields)).setup(ConnectionInfo())


def test_null_and_empty_fields_mean_the_defaults():
    nulls = parse(**dict.fromkeys(Handshake.model_fields))
    assert nulls == parse() == parse(task="", model="", language="")
    assert nulls.options == SessionOptions()


def test_the_docs_list_every_key_with_its_default():
    section = (ROOT / "docs/protocol.md").read_text().partition("## Handshake")[2].partition("\n## ")[0]
    listed = set()
    for keys, default in re.findall(r"^\| (`.*?) \|(.*?)\|", section.replace("| `vad_parameters` | Default", ""), re.M):
        for key in re.findall("`(.*?)`", keys):
            listed.add(key)
            value = getattr(Handshake(), key, None)
            if value is not None and isinstance(value, int | float | str) and value != "":
                assert default.strip(" `") == str(value).lower(), key
    assert listed == {*Handshake.model_fields, *VAD_KEYS}


def test_64_known_speakers_of_ten_seconds_fit():
    wav = base64.b64encode(bytes(44 + 10 * 32_000)).decode()
    setup = parse(known_speakers=[{"name": f"Person {n}", "audio_base64": wav} for n in range(64)])
    assert len(setup.enrichment.speakers.known) == 64


def test_the_keys_of_whisperlives_clients_get_no_warning():
    own = {"no_speech_thresh": 0.45, "clip_audio": False, "same_output_threshold": 10, "hf_token": "secret"}
    assert parse(**own, max_clients=4, max_connection_time=600, max_speakers=10, target_language="fr").warnings == ()


def test_faster_whispers_vad_names_are_understood():
    vad = parse(
        vad_parameters={"onset": 0.3, "min_silence_duration_ms": 700, "max_speech_duration_s": float("inf")}
    ).options.vad
    assert (vad.threshold, vad.pause_ms) == (0.3, 700)


@pytest.mark.parametrize(
    ("fields", "named"),
    [
        ({"task": "sing"}, "task"),
        ({"language": 7}, "language"),
        ({"vad_parameters": {"threshold": "high"}}, "vad_parameters.threshold"),
        ({"vad_parameters": [1]}, "vad_parameters"),
        ({"audio_format": "mp5"}, "audio_format.*int16"),
        ({"latency": "now"}, "latency.*balanced"),
        ({"replace": {" ": "x"}}, "replace"),
        ({"replace": -1.5}, "replace"),
        ({"hotwords": ["x" * 100] * 700}, "hotwords.*64000"),
        ({"hotwords": ["\ud800"]}, "hotwords"),
        ({"translate_to": "auto"}, "translate_to"),
        ({"time_offset": float("nan")}, "time_offset"),
        ({"x": json.loads("[" * 20 + "]" * 20)}, "limit of 16 levels"),
    ],
)
def test_a_bad_field_is_named(fields, named):
    with pytest.raises(HandshakeError, match=named):
        parse(**fields)


@pytest.mark.parametrize(("uid", "echoed"), [("a", "a"), (7, 7), (["a"], None)])
def test_the_error_for_a_bad_field_carries_any_valid_uid(uid, echoed):
    with pytest.raises(HandshakeError) as caught:
        parse(uid=uid, channels=0)
    assert caught.value.uid == echoed


@pytest.mark.parametrize("message", ["[" * 100_000, '{"uid": ' + "9" * 5000 + "}", b"\xff\xfe{", ""], ids=range(4))
def test_what_breaks_a_json_parser_is_an_error(message):
    with pytest.raises(HandshakeError):
        parse_handshake(message)


@settings(derandomize=True, max_examples=60, deadline=None, database=None)
@given(st.dictionaries(st.sampled_from([*Handshake.model_fields, *["vad_parameters"] * 8]), VALUES, max_size=2))
def test_any_handshake_is_refused_or_gives_a_session_that_ends(fields):
    try:
        setup = parse(**fields)
    except HandshakeError:
        return
    rig = Rig()
    rig.session = Session(setup.options, CAPABILITIES)
    rig.feed(speak(4, 0.6, 2)[0])
    rig.finish()
    json.dumps(started(WhisperLive, first_message=json.dumps(fields)).encode(rig.events, 0), allow_nan=False)


def test_a_warning_waits_for_the_language_unless_it_says_why_none_will_come():
    encoder = started(WhisperLive, first_message="{}")
    assert [m["message"] for m in encoder.encode([Notice("later"), Notice("now", blocks_text=True)], 0)] == ["now"]
    assert [m.get("language") or m["message"] for m in encoder.encode([LanguageDetected("en", 1.0)], 0)] == [
        "en",
        "later",
    ]


@pytest.mark.parametrize(
    ("asked", "named"),
    [({"languages": ("ja",)}, "Japanese"), ({"translate": True}, "translate"), ({"prompt": "Hi"}, "prompt")],
)
def test_a_family_can_refuse_what_it_cannot_do(tiny_vocabulary, asked, named):
    class Strict(Whisper):
        takes_prompt, refuses_options = False, True

    family = Strict(tiny_vocabulary, replace(CAPABILITIES, languages=frozenset({"en", "de"}), translates=False))
    assert supported_options(SessionOptions(languages=("de",), hotwords="Kyiv"), family, "strict")[1] == []
    with pytest.raises(OptionError, match=f"strict .*{named}"):
        supported_options(SessionOptions(**asked), family, "strict")


def test_detector_settings_beyond_their_limits_get_the_limit_and_a_warning(tiny_vocabulary):
    asked = SessionOptions(vad=VadOptions(min_speech_ms=5000, lead_ms=1000, max_speech_s=0.5))
    options, notices = supported_options(asked, Whisper(tiny_vocabulary, CAPABILITIES), "tiny")
    assert options.vad == VadOptions(min_speech_ms=2000, lead_ms=1000, max_speech_s=3)
    assert [notice.message for notice in notices] == [
        "min_speech_duration_ms cannot be 5000, so 2000 is used",
        "max_speech_duration_s cannot be 0.5, so 3 is used",
    ]


def test_an_english_only_model_says_what_it_cannot_do(tiny_vocabulary):
    english = replace(CAPABILITIES, languages=frozenset({"en"}), translates=False)
    options, notices = supported_options(
        SessionOptions(languages=("fr",)), Whisper(tiny_vocabulary, english), "tiny.en"
    )
    assert options == SessionOptions()
    assert "French" in notices[0].message
