"""The CPU backends' cache of a live stream's past: the encoder's pages and the decoder's prefix."""

from dataclasses import replace

import numpy as np
import pytest

from tests.backends.test_contract import serve
from tests.support import sample, words
from whisper_live.audio import SAMPLE_RATE, to_samples
from whisper_live.audio.vad import FRAME_SAMPLES, Vad, VadStream
from whisper_live.backends.cpu import loading, prefixes
from whisper_live.backends.cpu.model import CpuModel
from whisper_live.backends.cpu.pages import Pages
from whisper_live.backends.steps import past
from whisper_live.engine.registry import import_loader
from whisper_live.engine.settings import BackendSettings
from whisper_live.models.family import Plan
from whisper_live.models.whisper.family import Whisper
from whisper_live.recognition.requests import Hypothesis, Kind, Request
from whisper_live.session.events import Final
from whisper_live.session.options import SessionOptions
from whisper_live.session.session import Session

FIRST_SENTENCE = " The little boat drifted down the river."


@pytest.fixture
def load(tiny_files, cache_path, monkeypatch):
    models = []

    def load(backend="onnxruntime", budget_bytes=loading._PAST_BYTES_PER_CONTEXT):
        monkeypatch.setattr(loading, "_PAST_BYTES_PER_CONTEXT", budget_bytes)
        models.append(import_loader(backend)(tiny_files, BackendSettings(threads=1, cache_path=cache_path)))
        return models[-1]

    yield load
    for model in models:
        model.contexts[0].close()


def job_of(model, audio, seconds, stream, **options):
    request = Request(audio[: to_samples(seconds)], Kind.COMMIT, ("en",), stream=stream, word_times=True, **options)
    return Plan(request, Whisper(model.vocabulary, model.capabilities)).first_job


def output_of(model, job):
    return serve(model, job).results[0]


def test_pages_give_back_what_was_written_to_them():
    def tensors(positions):
        return {
            "keys": random.normal(size=(1, 2, 4, positions)).astype(np.float32),
            "values": random.normal(size=(1, 2, positions, 4)).astype(np.float32),
            "cross0_keys": random.integers(-64, 64, (1, 2, 4, positions), np.int8),
            "cross0_key_scales": random.random((1, 2, 1, positions), np.float32),
        }

    random = np.random.default_rng(0)
    pages, mine, others = Pages([tensors(8)], budget_bytes=3500), tensors(24), tensors(16)
    assert pages.count == 3500 // (2 * 64 * 4 + 64 + 16 * 4)
    for name, tensor in mine.items():
        pages.write([3, 0], 0, name, tensor)
        pages.write([1, 4], 0, name, others[name])
        expected = tensor[:, :, :16] if name == "values" else tensor[..., :16]
        np.testing.assert_array_equal(pages.read([3, 0], 0, name), expected)


@pytest.mark.parametrize("backend", ["onnxruntime", "openvino"])
def test_a_growing_window_is_read_from_its_past_as_it_is_whole(load, backend, monkeypatch):
    model, audio = load(backend), sample("story").audio
    known = {"prefix": FIRST_SENTENCE, "prefix_samples": to_samples(2.4), "history": " Here is a story."}
    for seconds in 4, 6:
        output_of(model, job_of(model, audio, seconds, stream=1, **known))
    last, starts, decode = job_of(model, audio, 9, stream=1, **known), [], CpuModel.decode
    monkeypatch.setattr(CpuModel, "decode", lambda *call: starts.append(call[1][0].reads[0].start) or decode(*call))
    cached, whole = output_of(model, last), output_of(model, replace(last, past=None))
    assert cached.kept_frames >= 400
    assert starts[0] == len(last.forced_tokens(cached.language)) - 1
    assert whole.kept_frames == 0
    assert words(FIRST_SENTENCE + model.vocabulary.decode(cached.tokens)) == words(sample("story").text)
    assert cached.tokens == whole.tokens
    assert cached.token_starts == pytest.approx(whole.token_starts, abs=to_samples(0.1))
    assert cached.no_speech_probability == pytest.approx(whole.no_speech_probability, abs=0.1)


@pytest.mark.parametrize("goes_on", [False, True])
def test_a_job_that_must_go_on_does_not_end_with_its_prefix(load, goes_on):
    model, spoken = load(), sample("sentence")
    job = job_of(model, spoken.audio, 9, stream=1, prefix=f" {spoken.text}")
    assert bool(output_of(model, replace(job, goes_on=goes_on, max_tokens=2)).tokens) is goes_on


def test_a_window_with_another_start_uses_nothing_of_the_last(load):
    model, audio = load(), sample("story").audio
    output_of(model, job_of(model, audio, 5, stream=1, prefix=FIRST_SENTENCE))
    moved = job_of(model, audio[1000:], 6, stream=1, prefix=FIRST_SENTENCE)
    assert output_of(model, moved) == output_of(model, replace(moved, past=None))


def test_under_eviction_a_streams_output_does_not_depend_on_what_the_others_say(load, monkeypatch):
    monkeypatch.setattr(past, "_EVICTABLE_AFTER_S", 0)

    def first_streams_outputs(other_speech):
        model, outputs = load(budget_bytes=3 << 20), []
        for stream, seconds in (2, 3), (1, 2.5), (1, 3), (3, 2), (1, 3.5), (2, 3.5), (3, 4), (1, 4), (1, 4.5):
            audio = sample("story").audio if stream == 1 else other_speech[stream * SAMPLE_RATE :]
            # The same forced words in all streams would let them share a prefix, if anything could.
            output = output_of(model, job_of(model, audio, seconds, stream, prefix=" The little boat"))
            outputs += [output] * (stream == 1)
        assert model.caches[0].counts().evictions
        assert {bool(output.kept_frames) for output in outputs[1:]} == {True, False}
        return outputs

    outputs = first_streams_outputs(sample("unbroken").audio)
    assert outputs == first_streams_outputs(sample("unbroken").audio[to_samples(12) :])


def test_a_silent_stream_gives_back_its_pages_and_its_prefix(load, monkeypatch):
    model = load()
    (cache,), job = model.caches, job_of(model, sample("story").audio, 4, stream=1, prefix=FIRST_SENTENCE)
    output_of(model, job)
    cache.expire()
    assert cache.counts().used
    assert cache.prefix_of(job)
    for module in past, prefixes:
        monkeypatch.setattr(module, "EXPIRES_AFTER_S", 0)
    cache.expire()
    assert not cache.counts().used
    assert not cache.prefix_of(job)


def live_texts(model, recordings):
    """The final texts of sessions that get a second of audio at a time, and whose passes run in shared batches."""
    family = Whisper(model.vocabulary, model.capabilities)
    texts = {Session(SessionOptions(languages=("en",)), model.capabilities): "" for _ in recordings}
    scores = Vad().score([(VadStream(), audio) for audio in recordings])
    now_s = 0
    while not all(session.done for session in texts):
        start, end, now_s = now_s * SAMPLE_RATE, (now_s + 1) * SAMPLE_RATE, now_s + 1
        for session, audio, probabilities in zip(texts, recordings, scores, strict=True):
            if start < len(audio):
                heard = probabilities[start // FRAME_SAMPLES : min(end, len(audio)) // FRAME_SAMPLES]
                session.feed(audio[start:end], heard, now_s)
                if end >= len(audio):
                    session.end()
        asked = []
        for session in texts:
            requests, events = session.step()
            asked += [(session, request, Plan(request, family)) for request in requests]
            texts[session] += "".join(event.segment.text for event in events if isinstance(event, Final))
        outputs = serve(model, *(plan.first_job for *_, plan in asked)).results
        for index, (session, request, plan) in enumerate(asked):
            step = plan.advance(outputs[index])
            while not isinstance(step, Hypothesis):
                step = plan.advance(output_of(model, step))
            session.resolve(request, step)
    return list(texts.values())


def test_a_cache_cut_to_a_tenth_is_slower_and_loses_no_word(load):
    story, sentence = sample("story"), sample("sentence")
    recordings = [np.concatenate([story.audio, sentence.audio]), np.concatenate([sentence.audio, story.audio])]
    spoken, hits = [f"{story.text} {sentence.text}", f"{sentence.text} {story.text}"], []
    for budget_bytes in 10 << 20, 1 << 20:  # The first is what these two streams need.
        model = load(budget_bytes=budget_bytes)
        assert list(map(words, live_texts(model, recordings))) == list(map(words, spoken))
        hits.append(model.caches[0].counts().hits)
    assert hits[0] > 3 * hits[1] > 0
