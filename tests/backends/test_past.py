"""The cache of the encoder's past: its page table, and the torch backend's use of it."""

import random
from dataclasses import replace

import numpy as np
import pytest

from tests.support import sample, wer
from whisper_live.audio import to_samples
from whisper_live.backends.steps import past
from whisper_live.backends.steps.past import PastCache
from whisper_live.engine.scheduler import Scheduler
from whisper_live.engine.settings import BackendSettings
from whisper_live.models.whisper.job import Job, Past
from whisper_live.models.whisper.windows import PAGE_POSITIONS, PAGE_SAMPLES
from whisper_live.recognition.requests import Kind, Request

DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]


@pytest.fixture
def clock(monkeypatch):
    now_s = [0.0]
    monkeypatch.setattr(past, "time", type("Clock", (), {"monotonic": lambda: now_s[0]}))
    return now_s


def job_of(stream, checksums, fresh=6, unstored=6):
    """A job whose audio has a page for each checksum."""
    frames = 2 * PAGE_POSITIONS * (len(checksums) + 3)
    stored = Past(stream, tuple(checksums[: max(0, len(checksums) - unstored)]), fresh)
    return Job(range(len(checksums) * PAGE_SAMPLES), frames, (), (), (), 0, past=stored)


def kept_by(cache, job):
    cache.end(visit := cache.begin(job), encoded=True)
    return len(visit.kept)


def test_a_page_is_reused_only_by_jobs_for_which_it_had_heard_enough():
    cache = PastCache(100)
    assert [kept_by(cache, job_of(1, range(pages))) for pages in (20, 24, 28)] == [0, 14, 18]
    assert kept_by(cache, job_of(1, range(30), fresh=12)) == 8
    assert kept_by(cache, job_of(1, range(31), fresh=12)) == 18


def test_changed_audio_is_encoded_again_from_the_change_on():
    cache = PastCache(100)
    kept_by(cache, job_of(1, range(30)))
    assert kept_by(cache, job_of(1, [*range(5), -1, *range(6, 30)])) == 5
    assert kept_by(cache, job_of(2, range(30))) == 0


def test_a_stream_that_outgrows_the_cache_is_told_so_and_leaves_its_pages_to_the_others():
    cache = PastCache(30)
    kept_by(cache, job_of(1, range(26)))
    cache.end(visit := cache.begin(job_of(1, range(40))), encoded=True)
    assert (len(visit.kept), visit.written, visit.refused, cache.counts().used) == (20, [], True, 0)


def test_a_full_cache_takes_pages_only_from_idle_streams_and_silent_ones_give_theirs_back(clock):
    cache = PastCache(30)
    assert [kept_by(cache, job_of(stream, range(26))) for stream in (1, 2, 1, 2)] == [0, 0, 20, 0]
    clock[0] += 3
    assert [kept_by(cache, job_of(2, range(26))) for _ in range(2)] == [0, 20]
    cache.expire()
    assert (cache.counts().evictions, cache.counts().used) == (20, 20)
    clock[0] += 6
    cache.expire()
    assert cache.counts().used == 0


@pytest.mark.parametrize("seed", range(5))
def test_a_job_reads_only_what_was_written_for_its_own_stream_and_audio(seed, clock):
    draw, cache, contents = random.Random(seed), PastCache(60), {}
    audio, visiting = {stream: [] for stream in range(1, 7)}, []
    for _ in range(3000):
        clock[0] += draw.expovariate(3)
        if visiting and draw.random() < 0.6:
            stream, checksums, visit = visiting.pop(draw.randrange(len(visiting)))
            expected = [(stream, *checksums[: at + 1]) for at in range(len(visit.kept) + len(visit.written))]
            assert [contents[page] for page in visit.kept] == expected[: len(visit.kept)]
            encoded = draw.random() < 0.8
            contents |= zip(visit.written, expected[len(visit.kept) :] if encoded else [None] * 99, strict=False)
            cache.end(visit, encoded)
        else:
            stream = draw.choice(list(audio))
            # Streams often have the same audio, so only the table can keep them apart.
            audio[stream] = [*audio[stream][draw.choice([0] * 8 + [9, 99]) :], *draw.choices([0, 1], k=4)]
            job = job_of(stream, audio[stream], fresh=draw.choice([6, 12]))
            visiting.append((stream, audio[stream], cache.begin(job)))
            cache.expire()
    for *_, visit in visiting:
        cache.end(visit, encoded=False)
    clock[0] += 60
    cache.expire()
    hits, _, evictions, used, _ = cache.counts()
    assert (hits > 1000, evictions > 100, used) == (True, True, 0)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("pages", [400, 20])
def test_growing_windows_of_different_speech_read_as_whole_ones_do(tiny_files, device, pages, monkeypatch):
    memory = pytest.importorskip("whisper_live.backends.pytorch.memory")
    from whisper_live.backends.pytorch.loader import load

    monkeypatch.setattr(memory, "cache_sizes", lambda *_: (20_000, pages))
    monkeypatch.setattr(past, "_EVICTABLE_AFTER_S", 0)
    scheduler = Scheduler(model := load(tiny_files, BackendSettings(device)))
    speech = [sample("story")[0][: to_samples(6)], sample("story")[0][to_samples(6) : to_samples(12)]]
    for seconds in 3, 4, 5, 6:
        kind = Kind.FINAL if seconds == 6 else Kind.PARTIAL
        requests = [
            Request(audio[: to_samples(seconds)], kind, ("en",), stream=at) for at, audio in enumerate(speech, 1)
        ]
        cached = [future.result() for future in list(map(scheduler.submit, requests))]
    whole = [scheduler.submit(replace(request, stream=9)).result() for request in requests]
    scheduler.close()
    hits, _, evictions, _, _ = model.caches[0].counts()
    assert hits > 50 if pages == 400 else evictions > 0
    assert all(wer(one.text, other.text) <= 0.1 for one, other in zip(whole, cached, strict=True))
    assert wer(cached[0].text, cached[1].text) > 0.5


@pytest.mark.parametrize("device", DEVICES)
def test_the_kernels_keep_and_attend_as_the_plain_operations_do(device):
    torch = pytest.importorskip("torch")
    kernels = pytest.importorskip("whisper_live.backends.pytorch.kernels")
    from whisper_live.backends.pytorch.operations import KeptLayer, Operations, Table

    if (device == "cuda") != torch.cuda.is_available():
        pytest.skip("Triton either compiles or interprets")
    torch.manual_seed(0)
    dtype, heads, width = torch.float16 if device == "cuda" else torch.float32, 3, 192
    joined, silence, cache = (
        torch.randn(size, dtype=dtype, device=device) for size in [(170, 576), (99, 384), (2, 40, 384)]
    )

    def table(rows):
        return Table(np.array(rows), torch.tensor(rows, device=device))

    ids = [7, 2, 9, 0, 1, 3, 4, 5, 6, 10, 11]
    written = table([[8 * at + 3, page] for at, page in enumerate(ids)] + [[0, 12]]).device
    tiles = table([[2, 64, 2, 70, 0, 9, 20, 70], [66, 6, 2, 70, 0, 9, 20, 70], [80, 50, 80, 50, 9, 2, 0, 0], [0] * 8])
    results = []
    for operations in Operations(), kernels.Kernels():
        numbers = joined.new_zeros((13, 2 * heads, PAGE_POSITIONS, 64), dtype=torch.int8)
        layer = KeptLayer(numbers, joined.new_zeros(numbers.shape[:3]), silence)
        operations.keep(joined[:, width:], layer, written)
        restored = (numbers * layer.scales[..., None])[ids].transpose(1, 2).reshape(-1, 2 * width)
        torch.testing.assert_close(restored, joined[3:91, width:], atol=0.03, rtol=0)
        mixed = operations.attend_with_past(joined[:, :width], joined[:, width:], layer, table(ids), tiles, dtype)
        operations.copy_pages(copied := cache.clone(), table([[0, 30], [9, 20]]).device, PAGE_POSITIONS)
        results.append((mixed[2:72], mixed[80:130], copied))
    torch.testing.assert_close(*results, atol=5e-3, rtol=0)
