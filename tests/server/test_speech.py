"""What is heard, and what is not, in audio as users have it."""

import asyncio
import io

import numpy as np
import pytest
import soundfile
import soxr
import websockets

from tests.servers import Talk, hello, metric, send_audio, talk
from tests.support import recorded, recordings, sample, silence, wer, words
from whisper_live.recognition.chinese import in_script

STORY = sample("story")
SENTENCE = sample("sentence")


def raw(rate, channels, subtype):
    audio = np.repeat(soxr.resample(STORY.audio, 16000, rate)[:, None], channels, axis=1)
    soundfile.write(data := io.BytesIO(), audio, rate, subtype, format="RAW")
    return data.getvalue()


def times(heard):
    return [float(segment[edge]) for segment in heard.finals for edge in ("start", "end")]


@pytest.fixture(scope="module")
def plain(server_url):
    return asyncio.run(talk(server_url, STORY.audio, live=False))


@pytest.mark.parametrize(
    ("encode", "frame_bytes", "options"),
    [
        (lambda: raw(8000, 1, "ULAW"), 160, {"audio_format": "mulaw", "sample_rate": 8000}),
        (lambda: raw(8000, 1, "ALAW"), 160, {"audio_format": "alaw", "sample_rate": 8000}),
        (lambda: raw(16000, 1, "PCM_U8"), 1600, {"audio_format": "uint8"}),
        (lambda: raw(44100, 2, "PCM_16"), 4097, {"audio_format": "int16", "sample_rate": 44100, "channels": 2}),
        (lambda: raw(48000, 2, "FLOAT"), 32768, {"sample_rate": 48000, "channels": 2}),
        (lambda: recorded(STORY.audio, "webm"), 700, {"audio_format": "webm"}),
        (lambda: recorded(STORY.audio, "ogg"), 700, {}),
        (lambda: STORY.audio / 300, 6400, {}),
        (lambda: STORY.audio * 32767, 6400, {}),
    ],
    ids=["mulaw", "alaw", "uint8", "44k stereo", "48k stereo", "webm", "undeclared ogg", "very quiet", "integer scale"],
)
async def test_every_format_gives_the_same_words_and_times(server_url, plain, encode, frame_bytes, options):
    heard = await talk(server_url, encode(), frame_bytes, live=False, **options)
    assert wer(plain.text, heard.text) < 0.1
    assert times(heard) == pytest.approx(times(plain), abs=0.2)


@pytest.mark.parametrize("frame_bytes", [4 * 160_000, 1001])
async def test_frames_of_any_size_give_the_same_segments(server_url, plain, frame_bytes):
    assert (await talk(server_url, STORY.audio, frame_bytes, live=False)).finals == plain.finals


async def test_single_samples_empty_frames_and_nan_change_nothing(server_url):
    audio = np.concatenate([np.full(1600, np.nan, np.float32), sample("thanks").audio])
    audio[::997] = np.nan
    async with websockets.connect(server_url) as connection:
        await connection.send(hello())
        await connection.send(b"")
        await send_audio(connection, audio, frame_bytes=4)
        await connection.send(b"END_OF_AUDIO")
        assert words((await Talk().hear(connection)).text) == ["thank", "you"]


async def test_undeclared_int16_gets_a_warning_at_once_and_no_text(server_url):
    data = raw(16000, 1, "PCM_16")
    async with websockets.connect(server_url) as connection:
        await connection.send(hello(language=None))
        await send_audio(connection, data[:32000], frame_bytes=3200)
        heard = await Talk().hear(connection, lambda heard: heard.statuses("WARNING"))
        await send_audio(connection, data[32000:])
        await connection.send(b"END_OF_AUDIO")
        await heard.hear(connection)
    [warning] = heard.statuses("WARNING")
    assert "int16" in warning
    assert not heard.partials


async def test_a_broken_container_is_an_error(server_url):
    heard = await talk(server_url, np.random.default_rng(0).bytes(20000), audio_format="webm")
    assert (heard.close_code, "cannot be decoded" in heard.statuses("ERROR")[0]) == (1008, True)


async def test_silence_costs_no_model_call(server_url):
    before = metric(server_url, "batch_size_count")
    quiet = np.random.default_rng(0).normal(0, 0.001, 16000 * 3).astype(np.float32)
    heard = await asyncio.gather(
        *(talk(server_url, audio, hotwords="Kubernetes") for audio in [quiet, silence(3)] * 10)
    )
    assert {len(each.messages) for each in heard} == {1}
    assert metric(server_url, "batch_size_count") == before


@pytest.mark.parametrize("options", [{"use_vad": True}, {"use_vad": False, "initial_prompt": "Thanks for watching"}])
async def test_noise_and_music_give_no_text(server_url, options):
    for noise in recordings("noise/"):
        heard = await talk(server_url, noise.audio[: None if options["use_vad"] else 96_000], **options)
        assert [segment["text"] for segment in heard.partials] == [], noise.path.name


@pytest.mark.parametrize(("name", "expected"), [("thanks", "thank you"), ("yes", "yes"), ("repeats", "no no no")])
async def test_short_and_repeated_words_stay(server_url, name, expected):
    heard = await talk(server_url, np.concatenate([silence(2), sample(name).audio, silence(1)]))
    assert " ".join(words(heard.text)).startswith(expected)


@pytest.mark.parametrize(("use_vad", "has_text"), [(True, False), (False, True)])
async def test_use_vad_false_gives_the_model_what_the_detector_rejects(server_url, use_vad, has_text):
    heard = await talk(server_url, SENTENCE.audio, use_vad=use_vad, vad_parameters={"threshold": 1})
    assert ("train" in words(heard.text)) == has_text


async def test_a_prompt_that_resembles_the_opening_words_does_not_swallow_them(server_url):
    heard = await talk(server_url, SENTENCE.audio, initial_prompt=" ".join(SENTENCE.text.split()[:7]) + ".")
    assert words(heard.text)[:3] == ["the", "morning", "train"]


async def test_a_soft_first_word_is_whole(server_url):
    audio = SENTENCE.audio.copy()
    audio[:7000] *= np.linspace(0.03, 0.3, 7000)
    hiss = np.random.default_rng(0).normal(0, 0.0005, 32000 + len(audio)).astype(np.float32)
    assert words((await talk(server_url, hiss + np.pad(audio, (32000, 0)))).text)[:3] == ["the", "morning", "train"]


async def test_half_a_minute_without_a_pause_lose_and_double_no_word(server_url):
    speech = sample("unbroken")
    # With no threshold to fall below, the detector hears no pause at all.
    heard = await talk(server_url, np.concatenate([speech.audio, SENTENCE.audio]), vad_parameters={"neg_threshold": 0})
    expected = f"{speech.text} {SENTENCE.text}"
    assert len(heard.finals) >= 2
    assert len(words(heard.text)) == len(words(expected))
    assert wer(expected, heard.text) < 0.06


async def test_ninety_seconds_at_full_speed_lose_nothing(server_url):
    parts = [STORY, sample("unbroken"), SENTENCE] * 2
    audio = np.concatenate([piece for part in parts for piece in (silence(0.8), part.audio)])
    heard = await talk(server_url, audio, frame_bytes=64000, latency="low")
    expected = " ".join(part.text for part in parts)
    assert len(words(heard.text)) == pytest.approx(len(words(expected)), abs=3)
    assert wer(expected, heard.text) < 0.06
    assert times(heard)[-1] == pytest.approx(len(audio) / 16000, abs=0.3)


@pytest.mark.parametrize("live", [True, False])
async def test_a_sentence_that_is_said_five_times_stands_five_times(server_url, live):
    heard = await talk(server_url, np.tile(np.concatenate([silence(1), SENTENCE.audio]), 5), live=live)
    assert [words(segment["text"]).count("train") for segment in heard.finals] == [1] * 5


async def test_real_speech_is_as_accurate_as_tiny_gets(server_url):
    [speech] = recordings("read/clean-1580")
    assert wer(speech.text, (await talk(server_url, speech.audio)).text) < 0.08


async def test_the_language_is_detected_on_speech_not_on_the_noise_before_it(server_url):
    [french], [typing] = recordings("languages/fleurs-fr-001"), recordings("noise/typing")
    heard = await talk(server_url, np.concatenate([silence(2), typing.audio[:48000], french.audio]), language="auto")
    assert [message["language"] for message in heard.messages if "language" in message][-1] == "fr"
    assert {segment["language"] for segment in heard.finals} == {"fr"}


async def test_each_turn_can_have_its_own_language_and_be_translated(server_url):
    [spanish] = recordings("languages/fleurs-es-001")
    audio = np.concatenate([SENTENCE.audio, silence(1), spanish.audio, silence(1), SENTENCE.audio])
    heard = await talk(server_url, audio, language=None, languages=["English", "es-MX"], language_per_turn=True)
    languages = [segment["language"] for segment in heard.finals]
    assert (languages[0], set(languages[1:-1]), languages[-1]) == ("en", {"es"}, "en")
    assert "the" in words((await talk(server_url, spanish.audio, language="es", task="translate")).text)


@pytest.mark.parametrize(("name", "language"), [("fleurs_ja", "ja"), ("fleurs_zh_1883", "zh")])
async def test_unspaced_scripts_have_whole_characters_and_no_added_spaces(server_url, name, language):
    [speech] = recordings(f"languages/{name}")
    heard = await talk(server_url, speech.audio, language=language, word_timestamps=True)
    assert len(heard.text) > len(speech.text) / 3
    assert not any("\ufffd" in segment["text"] for segment in heard.partials)
    assert heard.text.count(" ") < len(heard.text) / 4  # The model writes a few of its own.
    assert all("".join(word["word"] for word in segment["words"]) == segment["text"] for segment in heard.finals)


@pytest.mark.parametrize(("tag", "script", "other"), [("zh-Hans", "zh-CN", "zh-TW"), ("zh_TW", "zh-TW", "zh-CN")])
async def test_chinese_comes_in_the_script_that_was_asked_for(server_url, tag, script, other):
    [speech] = recordings("languages/fleurs_zh_1883")
    heard = await talk(server_url, speech.audio, language=tag, word_timestamps=True, live=False)
    assert in_script(heard.text, script) == heard.text != in_script(heard.text, other)
    assert "".join(word["word"] for segment in heard.finals for word in segment["words"]) == heard.text


async def test_a_few_words_that_are_said_again_stand_twice_in_their_language(server_url):
    [speech] = recordings("languages/fleurs-es-002")
    onset = np.argmax(np.abs(speech.audio) > 0.2 * np.abs(speech.audio).max())
    phrase = np.concatenate([silence(0.5), speech.audio[max(0, onset - 2400) :][:28000], silence(20)])
    heard = await talk(server_url, np.tile(phrase, 2), language="auto", live=False)
    assert [(segment["language"], "cantidad" in segment["text"]) for segment in heard.finals] == [("es", True)] * 2


async def test_a_resumed_stream_keeps_its_first_sentence_though_its_context_resembles_what_follows(server_url):
    """With this context, the model goes straight to the words that the context begins with."""
    earlier, _, _ = STORY.text.rpartition(" Nobody")
    audio = np.concatenate([STORY.audio[91_648:], SENTENCE.audio, STORY.audio[:91_648]])
    heard = await talk(server_url, audio, live=False, time_offset=9, context=f" {SENTENCE.text} {earlier}")
    assert words(heard.text)[:9] == words("Nobody knew where it had come from. The morning")
