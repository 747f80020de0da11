"""Parakeet behind real sockets: a random checkpoint, and the real weights if WHISPER_LIVE_PARAKEET names them."""

import os

import numpy as np
import pytest

import whisper_live
from tests.models.parakeet.random_checkpoint import write_checkpoint
from tests.protocols.test_options_live import DIGITS, ROUTES, native, upload
from tests.servers import metric, talk, thread_server, until
from tests.support import recordings, sample, silence, wer
from whisper_live.errors import ModelError
from whisper_live.models.parakeet.languages import scripts_of


@pytest.fixture(scope="module")
def settings(tmp_path_factory):
    folder = tmp_path_factory.mktemp("parakeet")
    return {"model": str(write_checkpoint(folder / "model")), "cache_path": folder / "cache"}


@pytest.fixture(scope="module")
def random_url(settings):
    with thread_server(**settings) as url:
        yield url


@pytest.fixture(scope="module")
def real_url():
    if not (model := os.environ.get("WHISPER_LIVE_PARAKEET")):
        pytest.skip("WHISPER_LIVE_PARAKEET names no model")
    with thread_server(model=model) as url:
        yield url


@pytest.mark.parametrize(
    ("query", "refusal"),
    [
        ("language=ja", "does not know Japanese"),
        ("task=translate", "cannot translate"),
        ("prompt=Hi", "takes no prompt"),
    ],
)
def test_what_it_cannot_do_is_refused_by_name(random_url, query, refusal):
    for route in ROUTES:
        asked = query.replace("prompt", "initial_prompt") if route is not upload else query
        assert refusal in route(random_url, sample("thanks").audio, asked), route.__name__


async def test_a_model_for_each_connection_gives_timed_words_and_is_freed(settings):
    with thread_server(**settings, single_model=False) as url:
        heard = await talk(url, sample("sentence").audio, word_timestamps=True, hotwords="Ada Lovelace")
        until(lambda: metric(url, "models_loaded") == 0)
    assert heard.text
    assert "".join(word["word"] for segment in heard.finals for word in segment["words"]) == heard.text


def test_a_backend_that_lacks_it_is_refused(settings):
    with pytest.raises(ModelError, match="faster_whisper"):
        whisper_live.Model(**settings, backend="faster_whisper")


@pytest.mark.parametrize("route", ROUTES)
def test_every_route_gets_redacted_text(real_url, route):
    assert "number is [redacted]" in route(real_url, DIGITS, "redact=aggressive_numbers").lower()


async def test_short_answers_are_heard_and_nothing_is_added(real_url):
    parts = [sample(name) for name in ("yes", "thanks", "story")]
    audio = np.concatenate([piece for part in parts for piece in (silence(1), part.audio)])
    assert wer(" ".join(part.text for part in parts), (await talk(real_url, audio)).text) == 0


async def test_a_stream_that_starts_within_a_sentence_loses_nothing(real_url):
    # Without the retries, the model gives no token for this audio.
    audio = recordings("read/clean-1089")[0].audio[106_240:166_000]
    assert wer("be ladled out in thick peppered flour fattened sauce", (await talk(real_url, audio)).text) < 0.25


async def test_short_russian_answers_are_written_in_cyrillic(real_url):
    audio = recordings("scripts/cv-ru-3742174a")[0].audio
    clips = [np.concatenate([audio[start : start + 10_000], silence(1)]) for start in range(0, 160_000, 10_000)]
    texts = [(await talk(real_url, clip, language="ru")).text for clip in clips]
    assert scripts_of(text := "".join(texts)) == {"CYRILLIC"}, text
    assert metric(real_url, "rules_fired_total", rule="wrong_script")


def test_the_language_is_named(real_url):
    assert '"language": "de"' in native(real_url, recordings("languages/fleurs-de")[0].audio, "").replace('":"', '": "')


async def test_a_hotword_corrects_its_spelling(real_url):
    audio = recordings("read/clean-1089")[0].audio[168_000:220_000]
    assert "into you, his belly counseled him" in (await talk(real_url, audio)).text
    assert "into you, his belly counselled him" in (await talk(real_url, audio, hotwords="counselled, Intel")).text
