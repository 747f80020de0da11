"""The graphs for a CPU, beside transformers, on a small random model with large-v3's spectrogram."""

from dataclasses import replace

import numpy as np
import onnx
import pytest
import torch

from tests.support import sample
from whisper_live.audio.mel import log_mel
from whisper_live.backends.cpu import onnxruntime_loader, openvino_loader
from whisper_live.backends.cpu.decoder_cache import SelfAttentionCache, Stack
from whisper_live.backends.cpu.model import CpuModel, Decoding
from whisper_live.backends.graphs.builder import Graph
from whisper_live.backends.graphs.cpu_export import export_graphs, progress_steps
from whisper_live.backends.graphs.cpu_layers import CpuLayers, FusedInt8Layers, Int8Layers
from whisper_live.backends.steps.runner import DecoderInput
from whisper_live.models.files import locate
from whisper_live.models.whisper.checkpoint import Checkpoint
from whisper_live.models.whisper.job import Job

POSITIONS, WIDTH, TOKENS = 100, 64, 300
TEXT = list(range(5, 45))


@pytest.fixture(scope="module")
def original():
    from transformers import WhisperConfig, WhisperForConditionalGeneration  # Every worker would wait for it.

    torch.manual_seed(0)
    sizes = {"encoder_layers": 3, "decoder_layers": 2, "encoder_attention_heads": 2, "decoder_attention_heads": 2}
    sizes |= {"encoder_ffn_dim": 96, "decoder_ffn_dim": 128, "num_mel_bins": 128, "max_source_positions": POSITIONS}
    ids = dict.fromkeys(("pad_token_id", "bos_token_id", "eos_token_id", "decoder_start_token_id"), 0)
    config = WhisperConfig(vocab_size=TOKENS, d_model=WIDTH, begin_suppress_tokens=None, **sizes, **ids)
    model = WhisperForConditionalGeneration(config).eval().requires_grad_(False)
    for parameter in model.parameters():  # Biases start as zeros, which would hide a lost one.
        parameter += torch.randn_like(parameter) * 0.1
    return model


@pytest.fixture(scope="module")
def checkpoint(original, tmp_path_factory):
    folder = tmp_path_factory.mktemp("model")
    original.save_pretrained(folder)
    return Checkpoint(locate(str(folder), folder / "cache"))


@pytest.fixture(scope="module")
def job():
    return Job(sample("sentence").audio[:32000], 2 * POSITIONS, (), (), (), 1)


@pytest.fixture
def load(checkpoint, tmp_path):
    models = []

    def load(layers, loader=onnxruntime_loader, cores=1):
        advances, folder = [], tmp_path / str(len(models))
        folder.mkdir()
        export_graphs(checkpoint, layers, folder, lambda: advances.append(1))
        assert len(advances) == progress_steps(checkpoint.shape)
        models.append(CpuModel(folder, checkpoint.shape, loader.compile_graph, cores, cores))
        return models[-1]

    yield load
    for model in models:
        model.close()


def centred(logits):
    return logits - logits.mean(axis=-1, keepdims=True)


def read_all(model, window, tokens):
    reads = [DecoderInput(None, tokens, 0)]
    return model.decode([Decoding(window, SelfAttentionCache(model.shape), reads, range(len(tokens)))], Stack())[0]


@pytest.mark.parametrize(
    ("loader", "layers", "tolerance"),
    [
        (onnxruntime_loader, CpuLayers, 1e-3),
        (onnxruntime_loader, FusedInt8Layers, 0.05),
        (openvino_loader, CpuLayers, 1e-3),
        (openvino_loader, Int8Layers, 0.05),
    ],
)
def test_logits_are_those_of_transformers(load, original, job, loader, layers, tolerance, monkeypatch):
    monkeypatch.setattr("whisper_live.backends.cpu.model._SMALL_MODEL_WIDTH", 0)
    mel = torch.from_numpy(log_mel(job.samples, 128, job.window_frames))[None]
    expected = centred(original(mel, decoder_input_ids=torch.tensor([TEXT])).logits[0].numpy())
    model = load(layers, loader, cores=3)
    logits = centred(read_all(model, model.encode(job, bool), TEXT))
    assert np.linalg.norm(logits - expected) < tolerance * np.linalg.norm(expected)


def test_a_window_is_the_same_on_any_number_of_cores(load, job, monkeypatch):
    monkeypatch.setattr("whisper_live.backends.cpu.model._SMALL_MODEL_WIDTH", 0)
    alone, shared = (load(FusedInt8Layers, cores=cores).encode(job, bool) for cores in (1, 4))
    assert alone.keys() == shared.keys()
    for name in alone:
        np.testing.assert_allclose(alone[name], shared[name], rtol=0.05, atol=2 if alone[name].dtype == np.int8 else 0)


def test_a_stopped_window_goes_on_where_it_was(load, job):
    model, polls = load(CpuLayers), []
    model.pool.occupy(1)
    whole = model.encode(job, lambda: polls.append(1))
    answers = iter([False] * (len(polls) - 2))
    assert model.encode(job, lambda: next(answers, True)) is None
    assert model.encode(replace(job, samples=job.samples[::-1]), bool) is not None
    further = []
    resumed = model.encode(job, lambda: further.append(1))
    assert len(further) == 2
    assert all(np.array_equal(whole[name], resumed[name]) for name in whole)


def test_rows_that_fork_and_rewind_see_only_their_own_text(load, job):
    model, random = load(CpuLayers), np.random.default_rng(0)
    window, rows = model.encode(job, bool), SelfAttentionCache(model.shape)
    stack = Stack()
    model.decode([Decoding(window, rows, [DecoderInput(None, TEXT, 0)], [0])], stack)
    texts = {0: TEXT[:7]}  # The rest was a wrong draft.
    for _ in range(30):
        source = int(random.choice(list(texts)))
        reads = []
        for row in range(4):
            fork = (source, 0) if row != source and (row not in texts or random.random() < 0.4) else None
            reads.append(DecoderInput(None, [int(random.integers(TOKENS))], len(texts[source]), row=row, fork=fork))
        texts = {read.row: [*texts[source if read.fork else read.row], *read.tokens] for read in reads}
        logits = model.decode([Decoding(window, rows, reads, range(4))], stack)[0]
        np.testing.assert_allclose(logits, [read_all(model, window, text)[-1] for text in texts.values()], atol=1e-3)
    assert rows.entries.shape[2] < len(TEXT) + 4 * 30


@pytest.mark.parametrize(
    ("loader", "layers", "tolerance"),
    [
        (onnxruntime_loader, FusedInt8Layers, 0.02),
        (onnxruntime_loader, CpuLayers, 1e-4),
        (openvino_loader, CpuLayers, 1e-4),
    ],
)
def test_jobs_that_join_and_leave_a_batch_get_what_they_would_alone(load, job, loader, layers, tolerance):
    model, random, stack = load(layers, loader), np.random.default_rng(0), Stack()
    windows = [
        model.encode(replace(job, samples=job.samples[at:], window_frames=200 - at // 100), bool)
        for at in (0, 4000, 9000)
    ]
    windows.append(
        {name: value * np.float32("nan") if value.dtype == np.float32 else value for name, value in windows[0].items()}
    )
    caches, texts = [SelfAttentionCache(model.shape) for _ in windows], [[] for _ in windows]
    for _ in range(15):
        present, batch = [index for index in range(4) if random.random() < 0.8] or [0], []
        for index in present:
            tokens = random.integers(TOKENS, size=random.integers(1, 6)).tolist()
            read = DecoderInput(None, tokens, len(texts[index]))
            batch.append(Decoding(windows[index], caches[index], [read], [len(tokens) - 1]))
            texts[index] += tokens
        for index, logits in zip(present, model.decode(batch, stack)[0], strict=True):
            if index < 3:  # The last window is broken, and must not harm the others.
                alone = read_all(model, windows[index], texts[index])[-1]
                assert np.linalg.norm(logits - alone) < tolerance * np.linalg.norm(alone)


@pytest.mark.parametrize(("loader", "layers"), [(onnxruntime_loader, FusedInt8Layers), (openvino_loader, Int8Layers)])
def test_a_product_survives_full_scale_silence_and_a_loud_neighbour(checkpoint, tmp_path, loader, layers):
    graph = Graph(tmp_path / "dense.onnx")
    x = graph.input("x", np.float32, [1, "rows", WIDTH])
    product = layers(graph, checkpoint).dense(x, np.ones((32, WIDTH), np.float32), None)
    graph.output(product, "y", np.float32, [1, "rows", 32])
    graph.save()
    levels = np.array([1, -1, 0, 1e-3, 1e4], np.float32)
    outputs = loader.compile_graph(tmp_path / "dense.onnx", 1, 1)({"x": np.tile(levels[None, :, None], WIDTH)})
    np.testing.assert_allclose(outputs["y"][0, :, 0], WIDTH * levels, rtol=1e-4)


def test_weights_lie_beside_the_graph(tmp_path):
    graph, weight = Graph(tmp_path / "sum.onnx"), np.arange(100_000, dtype=np.float32)
    total = graph.op("Add", graph.op("Add", graph.input("x", np.float32, [1]), weight), weight[::-1])
    graph.output(total, "y", np.float32, [len(weight)])
    graph.save()
    onnx.checker.check_model(tmp_path / "sum.onnx", full_check=True)
    assert (tmp_path / "sum.onnx").stat().st_size < 1000
    outputs = onnxruntime_loader.compile_graph(tmp_path / "sum.onnx", 1, 1)({"x": np.ones(1, np.float32)})
    assert set(outputs["y"]) == {100_000}
