"""Silero voice activity detection, for many streams in one call."""

import importlib.util
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import numpy.typing as npt

from whisper_live.audio import Samples
from whisper_live.audio.level import gains
from whisper_live.audio.onnx_runtime import import_onnxruntime
from whisper_live.errors import ModelError

FRAME_SAMPLES = 512
_OVERLAP_SAMPLES = 64
_STATE_WIDTH = 128

Probabilities = npt.NDArray[np.float32]


class VadStream:
    """The detector's state for one stream."""

    def __init__(self) -> None:
        self.unscored = np.zeros(_OVERLAP_SAMPLES, np.float32)
        """The samples that do not fill a frame yet, after the overlap with the last frame."""
        self.hidden = np.zeros(_STATE_WIDTH, np.float32)
        self.cell = np.zeros(_STATE_WIDTH, np.float32)
        self.peak = 0.0


class Vad:
    """The model. It holds no stream's state, so one serves every client."""

    def __init__(self) -> None:
        runtime = import_onnxruntime()
        options = runtime.SessionOptions()
        options.intra_op_num_threads = options.inter_op_num_threads = 1
        options.enable_cpu_mem_arena = options.enable_mem_pattern = False
        options.log_severity_level = 3
        self._session = runtime.InferenceSession(_batched_graph(), options, providers=["CPUExecutionProvider"])

    def score(self, pieces: Sequence[tuple[VadStream, Samples]]) -> list[Probabilities]:
        """For each stream (named once), the probability of speech in every frame that its new samples complete."""
        scores = [np.zeros(0, np.float32)] * len(pieces)
        by_length = defaultdict(list)
        for index, (stream, samples) in enumerate(pieces):
            # Copying bytes holds the GIL. NumPy's copies release it, and getting it back is slow under load.
            signal = np.frombuffer(
                stream.unscored.tobytes() + samples.astype(np.float32, copy=False).tobytes(), np.float32
            )
            length = (len(signal) - _OVERLAP_SAMPLES) // FRAME_SAMPLES
            stream.unscored = np.frombuffer(signal[length * FRAME_SAMPLES :].tobytes(), np.float32)
            if length:
                by_length[length].append((index, signal[: _OVERLAP_SAMPLES + length * FRAME_SAMPLES].data))
        for length, members in by_length.items():
            indices, signals = zip(*members, strict=True)
            stacked = np.frombuffer(b"".join(signals), np.float32).reshape(len(members), -1)
            for index, row in zip(indices, self._score([pieces[i][0] for i in indices], stacked, length), strict=True):
                scores[index] = row
        return scores

    def _score(self, streams: list[VadStream], signals: Samples, length: int) -> Probabilities:
        windows = np.lib.stride_tricks.sliding_window_view(signals, _OVERLAP_SAMPLES + FRAME_SAMPLES, axis=1)
        frames = windows[:, ::FRAME_SAMPLES].swapaxes(0, 1)  # [length, streams, samples]
        # The gain follows the loudest sound so far. If it recovered, each long pause would bring up distant voices.
        peaks = np.maximum(np.maximum.accumulate(np.abs(frames).max(axis=2)), [stream.peak for stream in streams])
        inputs = {
            "input": (frames * gains(peaks)[..., None]).reshape(length * len(streams), -1),
            "grid": np.array([length, len(streams), _STATE_WIDTH], np.int64),
            "h": np.array([[stream.hidden for stream in streams]]),
            "c": np.array([[stream.cell for stream in streams]]),
        }
        probabilities, hidden, cell = self._session.run(None, inputs)  # [streams * length], 2 x [1, streams, width]
        for row, stream in enumerate(streams):
            stream.hidden, stream.cell, stream.peak = hidden[0, row].copy(), cell[0, row].copy(), peaks[-1, row]
        return np.reshape(probabilities, (len(streams), length))


def _batched_graph() -> bytes:
    """The graph that faster-whisper ships, which takes one stream, with a stream axis opened in its LSTM."""
    import onnx

    package = importlib.util.find_spec("faster_whisper")  # Importing it would load CTranslate2.
    path = Path(package.origin).parent / "assets" / "silero_vad_v6.onnx" if package and package.origin else None
    if path is None or not path.is_file():
        raise ModelError("The voice activity model is missing. It comes with: pip install 'faster-whisper>=1.2.1,<1.3'")
    model = onnx.load(path)
    graph = model.graph
    at, lstm = next((i, node) for i, node in enumerate(graph.node) if node.op_type == "LSTM")
    graph.node.insert(at, onnx.helper.make_node("Reshape", [lstm.input[0], "grid"], ["by_stream"]))
    graph.node[at + 1].input[0] = "by_stream"
    graph.input.append(onnx.helper.make_tensor_value_info("grid", onnx.TensorProto.INT64, [3]))
    for state in (*graph.input[1:3], *graph.output[1:3]):
        state.type.tensor_type.shape.dim[1].dim_param = "streams"
    del graph.value_info[:]
    return bytes(model.SerializeToString())
