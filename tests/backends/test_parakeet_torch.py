"""Parakeet on PyTorch against transformers, with Triton and without. With no GPU, Triton's interpreter runs it."""

from dataclasses import replace

import numpy as np
import pytest

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")
DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")

from tests.models.parakeet.random_checkpoint import BLANK, write_checkpoint  # noqa: E402
from tests.support import sample  # noqa: E402
from whisper_live.backends.parakeet_torch.context import BatchContext  # noqa: E402
from whisper_live.backends.parakeet_torch.decoder import Decoder, DecoderWeights, Span  # noqa: E402
from whisper_live.backends.parakeet_torch.encoder import Conformer, EncoderWeights  # noqa: E402
from whisper_live.backends.parakeet_torch.features import Features, Windows  # noqa: E402
from whisper_live.backends.parakeet_torch.loader import most_rows  # noqa: E402
from whisper_live.backends.parakeet_torch.operations import Operations  # noqa: E402
from whisper_live.backends.parakeet_torch.packing import ROW_FRAMES, CallShape, Packing, gap_frames  # noqa: E402
from whisper_live.backends.pytorch.graphs import Graphs  # noqa: E402
from whisper_live.engine.queue import Ticket, TicketQueue  # noqa: E402
from whisper_live.engine.registry import import_loader  # noqa: E402
from whisper_live.engine.scheduler import Scheduler  # noqa: E402
from whisper_live.engine.settings import BackendSettings  # noqa: E402
from whisper_live.errors import ModelError  # noqa: E402
from whisper_live.models.files import find_files  # noqa: E402
from whisper_live.models.parakeet import hotwords  # noqa: E402
from whisper_live.models.parakeet.checkpoint import Checkpoint  # noqa: E402
from whisper_live.models.parakeet.features import frame_count, log_mel  # noqa: E402
from whisper_live.models.parakeet.job import Job  # noqa: E402
from whisper_live.recognition.requests import Priority  # noqa: E402

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::RuntimeWarning")


@pytest.fixture(scope="module")
def checkpoint(tmp_path_factory):
    folder = write_checkpoint(tmp_path_factory.mktemp("parakeet"), width=48, mel_bins=40, biases=True)
    return Checkpoint(find_files(str(folder)))


@pytest.fixture(scope="module")
def reference(checkpoint):
    return transformers.ParakeetForTDT.from_pretrained(checkpoint.files.folder).eval().requires_grad_(False)


@pytest.fixture(params=["plain", "triton"])
def operations(request):
    if request.param == "plain":
        return Operations()
    pytest.importorskip("triton")
    from whisper_live.backends.parakeet_torch.kernels import Kernels

    return Kernels()


def clips(*lengths):
    return [np.resize(sample("sentence").audio[3000 + 997 * at :], length) for at, length in enumerate(lengths)]


def expected_frames(reference, samples):
    mel = torch.from_numpy(log_mel(samples, reference.config.encoder_config.num_mel_bins))[None]
    return reference.encoder_projector(reference.encoder(mel).last_hidden_state[0])


def expected_logits(reference, frames, tokens):
    return reference.joint(reference.decoder(torch.tensor([[BLANK, *tokens]]))[0], frames[:, None])


def expected_steps(reference, frames, max_symbols=10):
    """The rule in Job's docstring, on transformers' layers."""
    steps, frame, symbols = [], 0, 0
    while frame < len(frames):
        logits = expected_logits(reference, frames[frame : frame + 1], [step[0] for step in steps])[0, -1]
        probabilities = logits[: BLANK + 1].softmax(0)
        token, duration = int(logits[: BLANK + 1].argmax()), int(logits[BLANK + 1 :].argmax())
        if token != BLANK:
            steps.append((token, frame, duration, float(probabilities[token])))
        moved = max(duration, token == BLANK or symbols + 1 == max_symbols)
        frame, symbols = frame + moved, 0 if moved else symbols + 1
    return steps


def assert_steps(output, steps):
    found = list(zip(output.tokens, output.frames, output.durations, output.probabilities, strict=True))
    np.testing.assert_allclose(found, steps, atol=5e-3)


def encode(encoder, checkpoint, windows, calls):
    packing = Packing(calls, gap_frames(checkpoint.shape))
    assert all(packing.add(frame_count(len(window))) for window in windows)
    features = Features(checkpoint.shape.mel_bins, calls[0].frames, DEVICE)
    features._samples.fill_(torch.nan)  # Whatever an earlier call left must not matter.
    features.upload(windows, packing.firsts, packing.shape.frames)
    encoded = encoder(features(packing.shape.frames), packing.shape).float().cpu()
    assert encoded.isfinite().all()
    return [encoded[at : at + frame_count(len(window))] for at, window in zip(packing.firsts, windows, strict=True)]


def test_the_features_of_each_window_are_its_own():
    windows, firsts = [*clips(2560, 12_900, 20_479), np.zeros(5000, np.float32)], [0, 3, 14, 31]
    features = Features(128, 40, DEVICE)
    features.upload(windows, firsts, 40)
    found, expected = features(40), np.zeros((320, 128), np.float32)
    for first, window in zip(firsts, windows, strict=True):
        expected[8 * first :][: len(window) // 160] = log_mel(window, 128)
    np.testing.assert_allclose(found.mel.cpu(), expected, atol=5e-3)
    assert found.afters.tolist()[:15] == [2, 2, 0, *[13] * 10, 0, 30]


def test_packed_windows_are_encoded_as_by_transformers(checkpoint, reference, operations, monkeypatch):
    if operations.fused:
        monkeypatch.setattr(operations, "attention_tile", 16)
    if operations.fused and DEVICE.type == "cpu":  # The interpreter is slow, and the next test has these kernels.
        monkeypatch.setattr(operations, "first_convolutions", Operations().first_convolutions)
        monkeypatch.setattr(operations, "halve", Operations().halve)
        monkeypatch.setattr(operations, "add_norm", Operations().add_norm)
    windows = clips(2560, 22_100, 3333) if operations.fused else clips(2560, 40_000, 50_100, 3333, 12_800)
    calls = [CallShape(1, 35)] if operations.fused else [CallShape(3, 50)]
    encoder = Conformer(EncoderWeights(checkpoint, DEVICE, torch.float32), operations, in_fp8=False)
    for window, encoded in zip(windows, encode(encoder, checkpoint, windows, calls), strict=True):
        torch.testing.assert_close(encoded, expected_frames(reference, window), atol=0.01, rtol=0)


def test_the_kernels_subsample_and_normalise_as_plain_pytorch_does(checkpoint):
    kernels = pytest.importorskip("whisper_live.backends.parakeet_torch.kernels").Kernels()
    weights, random = EncoderWeights(checkpoint, DEVICE, torch.float32), torch.Generator().manual_seed(0)
    stem, layer, results = weights.subsampling(), weights.layer(0), []
    mel, rows = (torch.randn(size, generator=random).to(DEVICE) for size in [(8, 37), (2, 2, 48)])
    windows = Windows(mel, torch.arange(8, device=DEVICE) < 5, None, None)
    for operations in Operations(), kernels:
        image = operations.first_convolutions(windows, stem.first, stem.second)
        halved, residual = operations.halve(image.clone(), windows.inside[::4], stem.third), rows[0].clone()
        normed = [
            operations.add_norm(residual, rows[1], layer.after.norm, layer.after.widen, last)
            for last in (None, layer.norm)
        ]
        results.append((image, halved, residual, normed))
    torch.testing.assert_close(*results, atol=5e-3, rtol=0)


def test_fp8_stays_close_on_any_audio(checkpoint, reference):
    if DEVICE.type == "cuda" and torch.cuda.get_device_capability() < (8, 9):
        pytest.skip("this GPU has no fp8")
    windows = [*clips(30_000), np.float32(1e9) * clips(9000)[0], np.full(9000, np.nan, np.float32)]
    encoder = Conformer(EncoderWeights(checkpoint, DEVICE, torch.float16), Operations(), in_fp8=True)
    found, expected = (
        encode(encoder, checkpoint, windows, [CallShape(1, 64)])[0],
        expected_frames(reference, windows[0]),
    )
    assert 0.005 < (found - expected).norm() / expected.norm() < 0.2


def test_a_batch_is_decoded_by_the_greedy_rule(checkpoint, reference, operations):
    frames = expected_frames(reference, clips(20_000 if operations.fused else 200_000)[0])
    spans = [Span(0, len(frames)), Span(3, 1), Span(5, len(frames) // 2)]
    weights = DecoderWeights.load(checkpoint.tensor, replace(checkpoint.shape, max_symbols=2), DEVICE, torch.float32)
    with (graphs := Graphs(DEVICE, captures=DEVICE.type == "cuda")).active():
        decoder = Decoder(weights, operations, frames.to(DEVICE), 4, graphs)
        for batch in spans[1:2], spans:  # The second batch must not inherit from the first.
            decoder.start(batch)
            outputs = decoder.finish()
    for (first, count), output in zip(spans, outputs, strict=True):
        assert_steps(output, expected_steps(reference, frames[first : first + count], max_symbols=2))
    assert outputs[0].tokens


def test_a_frame_takes_only_so_many_tokens(checkpoint, operations):
    shape = replace(checkpoint.shape, max_symbols=2, durations=(0,) * 5)
    weights = DecoderWeights.load(checkpoint.tensor, shape, DEVICE, torch.float32)
    weights.head.bias[BLANK] = -1000
    with (graphs := Graphs(DEVICE, captures=DEVICE.type == "cuda")).active():
        decoder = Decoder(weights, operations, torch.ones((2, shape.decoder_width), device=DEVICE), 1, graphs)
        decoder.start([Span(0, 2)])
        assert decoder.finish()[0].frames == (0, 0, 1, 1)


def test_the_logits_for_hotwords_give_the_probabilities_of_transformers(checkpoint, reference):
    frames, tokens = expected_frames(reference, clips(20_000)[0]), [9, 30, 12, 70]
    weights = DecoderWeights.load(checkpoint.tensor, checkpoint.shape, DEVICE, torch.float32)
    decoder = Decoder(weights, Operations(), frames.to(DEVICE), 1, Graphs(DEVICE, captures=False))
    found = torch.from_numpy(decoder.logits(Span(2, 10), tokens, 1, range(3, 7)))
    expected = expected_logits(reference, frames[5:9], tokens)[:, 1:]
    for part in slice(BLANK + 1), slice(BLANK + 1, None):
        torch.testing.assert_close(
            found[..., part].log_softmax(2), expected[..., part].log_softmax(2), atol=0.01, rtol=0
        )


class Feed(TicketQueue):
    def __init__(self, jobs):
        super().__init__()
        self.results, self.batches = {}, []
        self.count_batch = self.batches.append
        for job in jobs:
            self.put(Ticket(job, Priority.FINAL, 0.0, print))

    def finish(self, ticket, result):
        assert self.results.setdefault(ticket.job, result) is result

    fail = finish


def serve(checkpoint, encoder, jobs, rows=2):
    weights = DecoderWeights.load(checkpoint.tensor, checkpoint.shape, DEVICE, torch.float32)
    calls = [CallShape(count, ROW_FRAMES) for count in range(rows, 0, -1)]
    context, feed = BatchContext(encoder, calls, weights, checkpoint.vocabulary, Operations(), 4), Feed(jobs)
    context.warm_up()
    while len(feed):
        context.serve(feed)
    context.close()
    return [feed.results[job] for job in jobs], feed.batches


def test_jobs_of_all_lengths_share_calls_and_get_their_own_tokens(checkpoint, reference):
    encoder = Conformer(EncoderWeights(checkpoint, DEVICE, torch.float32), Operations(), in_fp8=False)
    jobs = [Job(clip) for clip in clips(32 * 16_000, 30_000, 34 * 16_000, 2560, 50_000, 9000, 20_000)]
    results, batches = serve(checkpoint, encoder, jobs)
    assert batches == [4, 2]
    assert isinstance(results.pop(2), ModelError)
    for job, output in zip(jobs[:2] + jobs[3:], results, strict=True):
        assert_steps(output, expected_steps(reference, expected_frames(reference, job.samples)))


def test_a_window_that_gives_no_numbers_fails_alone(checkpoint, reference):
    sound = Conformer(EncoderWeights(checkpoint, DEVICE, torch.float32), Operations(), in_fp8=False)

    def spoiled_by_seven_frames(windows, call):
        return sound(windows, call) + torch.where((windows.afters - windows.firsts == 7).any(), torch.nan, 0.0)

    jobs = [Job(clip) for clip in clips(30_000, 7 * 1280, 20_000)]
    (first, broken, last), _ = serve(checkpoint, spoiled_by_seven_frames, jobs)
    assert "not a number" in str(broken)
    for job, output in (jobs[0], first), (jobs[2], last):
        assert_steps(output, expected_steps(reference, expected_frames(reference, job.samples)))


@pytest.mark.parametrize("shared", [True, False])
def test_the_loaded_model_hears_each_job_and_fails_only_one_whose_hotwords_break(
    checkpoint, reference, shared, monkeypatch
):
    def correct(job, output, vocabulary, shape, joint):
        assert joint(output.tokens[:2], 1, range(3)).shape == (3, 2, BLANK + 6)
        raise LookupError(job.hotwords)

    monkeypatch.setattr(hotwords, "correct", correct)
    settings = BackendSettings(DEVICE.type, "float32", threads=1, shared=shared)
    scheduler = Scheduler(import_loader("torch")(checkpoint.files, settings))
    (first, second), terms = clips(30_000, 20_000), "Kubernetes"
    sound, broken = map(scheduler.run, (Job(first), Job(second, terms)))
    assert terms in str(broken.exception())
    assert_steps(sound.result(), expected_steps(reference, expected_frames(reference, first)))
    scheduler.close()


def test_a_smaller_budget_gives_smaller_calls_until_it_is_refused(monkeypatch):
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda device: (80 * 10**9, None))

    def rows(budget_gb, **settings):
        settings = BackendSettings("cuda", gpu_memory_gb=budget_gb, **settings)
        return most_rows(torch.device("cuda"), settings, taken_bytes=13 * 10**8, row_bytes=10**8)

    assert [rows(None), rows(3.35), rows(3.35, num_contexts=2), rows(2.55), rows(9, shared=False)] == [20, 9, 3, 1, 1]
    with pytest.raises(ModelError, match=r"--gpu_memory 2\.4 is too little"):
        rows(2.4)
