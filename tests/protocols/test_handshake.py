import json
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.session.fakes import CAPABILITIES, Rig, speak
from whisper_live.audio.pcm import PCM_WIDTHS, PcmDecoder
from whisper_live.protocols.handshake import HandshakeError, _Hello, _Vad, parse_handshake
from whisper_live.protocols.whisperlive import Encoder
from whisper_live.session.events import LanguageDetected, Notice
from whisper_live.session.fit import fit
from whisper_live.session.options import SessionOptions
from whisper_live.session.session import Session

SCALARS = st.none() | st.booleans() | st.integers() | st.floats() | st.floats(0, 1) | st.text(max_size=5)
VALUES = (
    SCALARS
    | st.lists(SCALARS, max_size=2)
    | st.dictionaries(st.sampled_from([*_Vad.model_fields]), SCALARS, max_size=2)
)


def parse(**fields):
    return parse_handshake(json.dumps(fields), "float32")


def test_null_empty_and_unknown_fields_mean_the_defaults():
    nulls = parse(**dict.fromkeys(_Hello.model_fields), future_key=[1])
    assert nulls == parse() == parse(task="", model="", language="")
    assert nulls.options == SessionOptions()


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
        ({"time_offset": float("nan")}, "time_offset"),
        ({"x": json.loads("[" * 20 + "]" * 20)}, "limit of 16 levels"),
    ],
)
def test_a_bad_field_is_named(fields, named):
    with pytest.raises(HandshakeError, match=named):
        parse(**fields)


@pytest.mark.parametrize("message", ["[" * 100_000, '{"uid": ' + "9" * 5000 + "}", b"\xff\xfe{", ""], ids=range(4))
def test_what_breaks_a_json_parser_is_an_error(message):
    with pytest.raises(HandshakeError):
        parse_handshake(message, "float32")


@settings(derandomize=True, max_examples=150, deadline=None, database=None)
@given(st.dictionaries(st.sampled_from([*_Hello.model_fields, *["vad_parameters"] * 8]), VALUES, max_size=2))
def test_any_handshake_is_refused_or_gives_a_session_that_ends(fields):
    try:
        handshake = parse(**fields)
    except HandshakeError:
        return
    rig = Rig()
    rig.session = Session(handshake.options, CAPABILITIES)
    rig.feed(speak(4, 0.6, 2)[0])
    rig.finish()
    json.dumps(Encoder(handshake).encode(rig.events), allow_nan=False)


@settings(derandomize=True, deadline=None, database=None)
@given(st.sampled_from([*PCM_WIDTHS]), st.sampled_from([8000, 16000, 191999]), st.integers(1, 3), st.lists(st.binary()))
def test_any_frames_give_finite_samples(encoding, rate, channels, frames):
    decoder = PcmDecoder(encoding, rate, channels)
    for samples in [*map(decoder.push, frames), decoder.flush()]:
        assert samples.dtype == "float32"
        assert (abs(samples) < 1e6).all()


def test_a_warning_waits_for_the_language_unless_it_says_why_none_will_come():
    encoder = Encoder(parse())
    assert [m["message"] for m in encoder.encode([Notice("later"), Notice("now", blocks_text=True)])] == ["now"]
    assert [m.get("language") or m["message"] for m in encoder.encode([LanguageDetected("en", 1.0)])] == ["en", "later"]


def test_an_english_only_model_says_what_it_cannot_do():
    english = replace(CAPABILITIES, languages=frozenset({"en"}), translates=False)
    options, notices = fit(SessionOptions(languages=("fr",), translate=True), english, "tiny.en")
    assert options == SessionOptions()
    assert ("French" in notices[0].message, "cannot translate" in notices[1].message) == (True, True)
