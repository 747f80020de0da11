"""A GPU's operations, with Triton and without, against the host's. Without a GPU, Triton's interpreter runs them."""

import numpy as np
import pytest

torch = pytest.importorskip("torch")
DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")
pytest.importorskip("triton")

from whisper_live.backends.pytorch import alignment, alignment_kernels  # noqa: E402
from whisper_live.backends.pytorch.alignment import AlignedText, Aligner  # noqa: E402
from whisper_live.backends.pytorch.graphs import Graphs  # noqa: E402
from whisper_live.backends.pytorch.kernels import Kernels  # noqa: E402
from whisper_live.backends.pytorch.operations import GpuOperations, Norm, Operations, Table  # noqa: E402
from whisper_live.backends.pytorch.ranking import Ranker  # noqa: E402
from whisper_live.backends.steps.ranking import Ranking, needed_positions  # noqa: E402
from whisper_live.backends.steps.runner import DecoderInput  # noqa: E402
from whisper_live.models.whisper.alignment import alignment_scores, token_starts  # noqa: E402
from whisper_live.models.whisper.checkpoint import Checkpoint  # noqa: E402

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")


def noise(*shape, dtype=torch.float32):
    return torch.randn(shape, generator=torch.Generator().manual_seed(sum(shape))).to(DEVICE, dtype)


def table(*rows):
    return Table(np.array(rows), torch.tensor(rows, device=DEVICE))


@pytest.mark.parametrize("operations", [Kernels(), pytest.param(GpuOperations(), marks=pytest.mark.gpu)])
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-4), (torch.float16, 5e-3)])
@pytest.mark.parametrize(("tile", "causal"), [(16, True), (16, False), (64, False)])
def test_attention(operations, dtype, tolerance, tile, causal):
    gap = 0 if causal else 2
    queries, memory = noise(tile + 12, 384, dtype=dtype)[:, :128], noise(400, 256, dtype=dtype)
    memory[350:] = torch.nan
    tiles = table((0, 1, 7, 1), (1, tile, 50, 300), (tile + 1 + gap, 5, 221, 129), (0, 0, 0, 0))
    asked = [at for first, count, *_ in tiles.host for at in range(first, first + count)]
    results = [one.attend(queries, memory, 2, one.arrange(tiles), tile, causal) for one in (operations, Operations())]
    torch.testing.assert_close(results[0][asked], results[1][asked], atol=tolerance, rtol=0)


def test_tiles_of_padding_are_empty_for_pytorchs_attention():
    tiles = table((0, 64, 9, 70), (64, 6, 9, 70), (72, 50, 99, 50), (0, 0, 0, 0))
    first, _, first_cell, cells = GpuOperations().arrange(tiles).device.tolist()
    assert (first, first_cell[:3], cells[:3]) == ([0, 64, 72, 122, 122], [9, 9, 99], [70, 70, 50])


def test_norm():
    results = []
    for operations in Kernels(), Operations():
        stream = noise(3, 384)
        results.append((stream, operations.add_norm(stream, noise(4, 384)[:3], Norm(*noise(2, 384)))))
    torch.testing.assert_close(*results)


def test_token_times_of_several_texts_are_those_of_the_host(monkeypatch):
    for module in alignment, alignment_kernels:
        monkeypatch.setattr(module, "_HEADS_AT_ONCE", 1)
    if DEVICE.type == "cpu":  # The interpreter is slow even for programs that have nothing to do.
        monkeypatch.setattr(alignment, "TEXTS_AT_ONCE", 2)
        monkeypatch.setattr(alignment_kernels, "_POSITIONS", 256)
    queries, keys = noise(2, 40, 5, 16), noise(2, 300, 10, 16)[:, :, :5]
    keys[:, 250:] = torch.nan
    heads = [(0, 3), (1, 1)]
    texts = [AlignedText(0, 19, 15, 3, 140), AlignedText(19, 5, 2, 200, 9)]
    graphs = Graphs(DEVICE, captures=DEVICE.type == "cuda")
    with graphs.active():
        fused, plain = (Aligner(queries, keys, heads, graphs, fused)(texts) for fused in (True, False))
    for (first, tokens, timed, cell, positions), *found in zip(texts, fused, plain, strict=True):
        products = [queries[at, first:, head][:tokens] @ keys[at, cell:, head][:positions].T / 4 for at, head in heads]
        assert found == [token_starts(alignment_scores(torch.stack(products).cpu().numpy())[-timed:])] * 2
    assert len(set(plain[0])) > 5


@pytest.fixture(params=[True, False], ids=["triton", "plain"])
def rankers(tiny_files, request, monkeypatch):
    """On the device and on the host. The end, a special token and a row of padding lead."""
    vocabulary, states, projection = Checkpoint(tiny_files).vocabulary, noise(8, 16), noise(51904, 16)
    states[:, 0] = 1
    projection[[vocabulary.end, vocabulary.no_speech, 51900], 0] = 30
    monkeypatch.setattr("whisper_live.backends.pytorch.ranking._ROWS_AT_ONCE", 3)

    def on_host(reads, firsts):
        rows = [first + at for read, first in zip(reads, firsts, strict=True) for at in needed_positions(read)]
        return Ranking(vocabulary, 51865)(reads, (states[rows] @ projection[:51865].T).cpu().numpy())

    graphs = Graphs(DEVICE, captures=DEVICE.type == "cuda")
    with graphs.active():
        yield Ranker(states, projection, 51865, vocabulary, graphs, request.param), on_host


def test_ranking(rankers):
    reads = [DecoderInput(None, [0] * 5, 0, 2, 6, suppress_first=True, probe=1), DecoderInput(None, [0], 9, 1, 6)]
    for _ in "captured", "replayed":
        ours, expected = (ranker(reads, [0, 6]) for ranker in rankers)
        assert ours.tokens.tolist() == expected.tokens.tolist()
        np.testing.assert_allclose(ours.logprobs, expected.logprobs, atol=1e-3)
        np.testing.assert_allclose(ours.probes, expected.probes, atol=1e-3)


def test_targets_are_scored_even_if_suppressed(rankers):
    reads = [DecoderInput(None, [0] * 3, 4, 2, targets=(30000, 1))]
    ours, expected = (ranker(reads, [2]) for ranker in rankers)
    assert ours.tokens.tolist() == expected.tokens.tolist() == [[30000], [1]]
    np.testing.assert_allclose(ours.logprobs, expected.logprobs, atol=1e-3)
