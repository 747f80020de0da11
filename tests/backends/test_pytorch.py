"""The torch backend against transformers, and its own parts."""

import random
import shutil
from dataclasses import replace

import numpy as np
import pytest

torch = pytest.importorskip("torch")

from tests.backends.test_contract import job_for, outputs  # noqa: E402
from tests.support import sample  # noqa: E402
from whisper_live.audio.mel import log_mel  # noqa: E402
from whisper_live.backends.pytorch import devices, memory  # noqa: E402
from whisper_live.backends.pytorch.fp8 import to_fp8  # noqa: E402
from whisper_live.backends.pytorch.graphs import Buckets, Graphs  # noqa: E402
from whisper_live.backends.pytorch.loader import load  # noqa: E402
from whisper_live.backends.pytorch.mel import GAP_FRAMES, Mel  # noqa: E402
from whisper_live.backends.pytorch.model import WeightLoader  # noqa: E402
from whisper_live.backends.pytorch.operations import Operations  # noqa: E402
from whisper_live.backends.steps.past import NO_VISIT  # noqa: E402
from whisper_live.backends.steps.runner import AlignmentInput, DecoderInput, probed_tokens  # noqa: E402
from whisper_live.engine.scheduler import Scheduler  # noqa: E402
from whisper_live.engine.settings import BackendSettings  # noqa: E402
from whisper_live.errors import DeviceLostError, ModelError  # noqa: E402
from whisper_live.models.files import locate  # noqa: E402
from whisper_live.models.whisper.alignment import alignment_scores, encoder_positions, token_starts  # noqa: E402
from whisper_live.models.whisper.checkpoint import Checkpoint, Shape  # noqa: E402
from whisper_live.models.whisper.windows import window_frames  # noqa: E402

DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]


def assert_reads_like(reference, weights, job, text):
    """Compare a prefill, a step, a probe and an alignment with transformers' model."""
    vocabulary, runner = weights.vocabulary, weights.contexts[0].runner
    forced = job.forced_tokens(job.languages[0] if job.languages else None)
    tokens = [*forced, *text]
    mel = torch.tensor(log_mel(job.samples, reference.config.num_mel_bins, 3000))[None]
    with torch.no_grad():
        result = reference(mel, decoder_input_ids=torch.tensor([tokens]), output_attentions=True)
    logits = result.logits[0].clone()
    probe = logits[0].log_softmax(0)[probed_tokens(vocabulary)]
    logits[:, list(vocabulary.suppressed(logits.shape[1]))] = -torch.inf
    logits[len(forced) - 1, list(vocabulary.suppressed_first)] = -torch.inf
    expected = logits[len(forced) - 1 :].log_softmax(1).topk(4)

    slot = runner.reserve(job)
    assert runner.encode([slot], bool, [NO_VISIT])
    prefill = runner.decode([DecoderInput(slot, tokens[:-1], 0, len(text), 4, suppress_first=True, probe=0)])
    assert prefill.tokens[:, 0].tolist() == expected.indices[:-1, 0].tolist()
    np.testing.assert_allclose(prefill.logprobs, expected.values[:-1], atol=5e-3)
    np.testing.assert_allclose(prefill.probes[0], probe, atol=5e-3)
    step = runner.decode([DecoderInput(slot, tokens[-1:], len(tokens) - 1, 1, 4)])
    np.testing.assert_allclose(step.logprobs, expected.values[-1:], atol=5e-3)

    heads, positions = reference.generation_config.alignment_heads, encoder_positions(job)
    attention = torch.stack([result.cross_attentions[layer][0, head, :, :positions] for layer, head in heads])
    expected_starts = token_starts(alignment_scores(attention.log().numpy())[-len(text) :])
    assert runner.token_starts([AlignmentInput(slot, tokens, positions, len(text))]) == [expected_starts]
    runner.release(slot)
    return expected.indices[:, 0].tolist()


@pytest.mark.parametrize("device", DEVICES)
def test_tiny_gives_transformers_logits_and_tokens(tiny_files, device):
    transformers = pytest.importorskip("transformers")
    reference = transformers.WhisperForConditionalGeneration.from_pretrained(
        tiny_files.folder, attn_implementation="eager", dtype=torch.float32
    )
    weights = load(tiny_files, BackendSettings(device, "float32", shared=False))
    job = job_for(weights, "story", window_frames=3000)
    scheduler = Scheduler(weights)
    (output,) = outputs(scheduler, job)
    assert assert_reads_like(reference, weights, job, output.tokens) == [*output.tokens, weights.vocabulary.end]
    scheduler.close()


def test_a_fine_tune_with_128_bins_and_its_own_projection(tiny_files, tmp_path):
    transformers = pytest.importorskip("transformers")
    torch.manual_seed(0)
    config = transformers.WhisperConfig(
        vocab_size=51866, num_mel_bins=128, d_model=64, tie_word_embeddings=False, init_std=0.2,
        encoder_layers=3, encoder_attention_heads=2, encoder_ffn_dim=256,
        decoder_layers=2, decoder_attention_heads=2, decoder_ffn_dim=256, attn_implementation="eager",
    )  # fmt: skip
    reference = transformers.WhisperForConditionalGeneration(config).eval()
    reference.save_pretrained(tmp_path, max_shard_size="20MB")
    reference.generation_config.alignment_heads = [(1, 0), (1, 1)]
    shutil.copy(tiny_files.folder / "tokenizer.json", tmp_path)
    weights = load(locate(str(tmp_path), tmp_path / "cache"), BackendSettings(shared=False))
    assert_reads_like(reference, weights, job_for(weights, "sentence", window_frames=3000), range(1000, 1020))


@pytest.mark.parametrize("device", DEVICES)
def test_mel_of_packed_windows_is_that_of_each(device):
    story, mel = sample("story").audio, Mel(128, 2000, torch.device(device))
    mel.upload([(np.full(16_000 * 19, np.nan, np.float32), 0, 1900)])
    assert mel(2000)[0].isfinite().all()
    windows = [(story[:30_000] / 100, 0, 500), (story, 500 + GAP_FRAMES, 400), (story[:0], 1000, 300)]
    mel.upload(windows)
    packed = mel(1400)[0].cpu().numpy()
    for samples, first, frames in windows:
        np.testing.assert_allclose(packed[first : first + frames].T, log_mel(samples, 128, frames), atol=2e-3)
        assert not packed[first + frames :][:GAP_FRAMES].any()


@pytest.mark.parametrize("device", DEVICES)
def test_a_full_batch_of_the_shortest_windows_is_encoded_as_each_alone(tiny_files, device):
    weights = load(tiny_files, BackendSettings(device, compute_type="float32", batch_max_size=80))
    runner, audio = weights.contexts[0].runner, sample("yes").audio[:12_000]
    job = job_for(weights, "yes", samples=audio, window_frames=window_frames(len(audio), 1), max_tokens=1)
    tokens, count = job.forced_tokens(job.languages[0]), max(runner.limits.encode_frames, 3000) // job.window_frames

    def last_scores(slots):
        runner.encode(slots, bool, [NO_VISIT] * len(slots))
        return runner.decode([DecoderInput(slots[-1], tokens, 0, 1, 4)]).logprobs.copy()

    slots = [runner.reserve(job) for _ in range(count + 1)]
    np.testing.assert_allclose(last_scores(slots[1:]), last_scores(slots[:1]), atol=5e-3)
    runner.close()


@pytest.mark.gpu
def test_fp8_changes_the_odds_a_little_and_the_words_not_at_all(tiny_files):
    results = []
    for compute_type in "float16", "fp8":
        scheduler = Scheduler(model := load(tiny_files, BackendSettings("cuda", compute_type, shared=False)))
        results += outputs(scheduler, job_for(model, "sentence"))
        scheduler.close()
    assert results[1].tokens == results[0].tokens
    assert 0 < abs(results[1].mean_logprob - results[0].mean_logprob) < 0.05


@pytest.mark.parametrize(
    ("capability", "triton_fault", "layers", "expected"),
    [((9, 0), None, 32, True), ((8, 9), None, 32, True), ((8, 6), None, 32, False), ((9, 0), "no compiler", 32, False),
     ((9, 0), None, 12, False)],
)  # fmt: skip
def test_fp8_is_the_default_for_a_large_encoder_where_it_is_fast(
    monkeypatch, capability, triton_fault, layers, expected
):
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: capability)
    monkeypatch.setattr(devices, "triton_fault", lambda device: triton_fault)
    assert devices.prefers_fp8(torch.device("cuda"), Shape(128, 1280, 20, layers, 4, 51866, ())) == expected


def test_no_input_overflows_an_fp8_layer(tiny_files):
    checkpoint, operations = Checkpoint(tiny_files), Operations()
    layer = WeightLoader(checkpoint, checkpoint.shape, torch.device("cpu"), torch.float32).layer("encoder.layers.3")
    # These inputs point along the weights, which is what brings each output closest to its bound.
    rows = torch.cat([layer.widen.weight * layer.network_norm.weight, 100 * torch.eye(384)])

    def network(layer):
        normed = operations.add_norm(rows.clone(), 0, layer.network_norm)
        for linear, activation in (layer.widen, torch.nn.functional.gelu), (layer.narrow, lambda x: x):
            input_scale, weight_scale = linear.scales or (1, 1)
            if linear.scales:
                normed = normed / input_scale if linear is layer.narrow else normed
                assert 200 < normed.abs().max() <= 448.1
                normed = normed.to(linear.weight.dtype).float()
            normed = activation(normed @ linear.weight.float().T * input_scale * weight_scale + linear.bias)
        return normed

    exact = network(layer)
    assert (network(to_fp8(layer)) - exact).norm() < 0.06 * exact.norm()


def test_the_arena_never_overlaps_and_ends_whole():
    chance, arena, held = random.Random(0), memory.Arena(range(1, 500)), []
    for _ in range(1000):
        if run := arena.take(chance.randint(1, 90)):
            assert not any(set(run) & set(other) for other in held)
            held.append(run)
        else:
            arena.give_back(held.pop(chance.randrange(len(held))))
    for run in held:
        arena.give_back(run)
    assert arena.take(499) == range(1, 500)


def test_buckets_are_few_and_waste_little():
    buckets = Buckets(8100, step=128, per_octave=8)
    assert len(list(buckets)) <= 32
    assert all(size <= buckets.above(size) <= size + max(127, size / 8) for size in range(1, 8101))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"compute_type": "int8"}, "int8 does not run with torch on cpu; these do: float32"),
        ({"device": "cuda", "gpus": (99,)}, "cannot use --device cuda|names GPU 99"),
        pytest.param({"device": "cuda", "gpu_memory_gb": 0.5}, "0.5 is too little", marks=pytest.mark.gpu),
    ],
)
def test_settings_that_cannot_work_are_named(tiny_files, settings, message):
    with pytest.raises(ModelError, match=message):
        load(tiny_files, replace(BackendSettings(), **settings))


def test_the_cache_gets_what_the_budget_leaves(monkeypatch):
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda device: (21 * 10**9, 24 * 10**9))
    sizes = {"weights": 2 * 10**9, "work": 10**9, "least": 10**8}
    assert 4e9 < memory.cache_bytes("cuda:0", 8, **sizes) < 5e9
    assert memory.cache_bytes("cuda:0", None, **sizes) == 12e9
    assert 18e9 < memory.cache_bytes("cuda:0", 80, **sizes) < 20e9
    with pytest.raises(ModelError, match=r"--gpu_memory 3 is too little: this model needs 4\.\d GB"):
        memory.cache_bytes("cuda:0", 3, **sizes)
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda device: (81 * 10**9, 85 * 10**9))
    assert memory.cache_bytes("cuda:0", None, **sizes) == 60e9


def test_an_error_loses_the_device_only_if_it_persists(monkeypatch):
    def fail(error):
        raise error

    graphs = Graphs(torch.device("cpu"), captures=False)
    with pytest.raises(ModelError, match="out of memory") as caught, graphs.active():
        fail(torch.OutOfMemoryError())
    assert not isinstance(caught.value, DeviceLostError)
    with pytest.raises(RuntimeError, match="once"), graphs.active():
        fail(RuntimeError("once"))
    monkeypatch.setattr(graphs, "wait", lambda: fail(RuntimeError("again")))
    with pytest.raises(DeviceLostError, match="illegal memory access"), graphs.active():
        fail(RuntimeError("CUDA error: an illegal memory access was encountered"))
