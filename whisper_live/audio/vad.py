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
    """What the detector remembers of one stream."""

    def __init__(self) -> None:
        self.unscored = np.zeros(_OVERLAP_SAMPLES, np.float32)
        self.hidden = np.zeros(_STATE_WIDTH, np.float32)
        self.cell = np.zeros(_STATE_WIDTH, np.float32)
        self._peak = 0.0

    def completes_frame(self, samples: Samples) -> bool:
        return len(self.unscored) + len(samples) >= _OVERLAP_SAMPLES + FRAME_SAMPLES

    def take_frames(self, samples: Samples) -> npt.NDArray[np.float32]:
        """The frames that `samples` complete, each with the end of the one before."""
        signal = np.concatenate([self.unscored, samples])
        count = (len(signal) - _OVERLAP_SAMPLES) // FRAME_SAMPLES
        self.unscored = signal[count * FRAME_SAMPLES :].copy()
        step = signal.itemsize
        shape = count, _OVERLAP_SAMPLES + FRAME_SAMPLES
        frames = np.lib.stride_tricks.as_strided(signal, shape, (FRAME_SAMPLES * step, step), writeable=False)
        # The gain follows the loudest sound so far. If it recovered, each long pause would bring up distant voices.
        peaks = np.maximum.accumulate(np.abs(frames).max(axis=1, initial=self._peak))
        self._peak = peaks[-1] if count else self._peak
        return frames * gains(peaks)[:, None]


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
        frames = [stream.take_frames(samples) for stream, samples in pieces]
        scores = [np.zeros(0, np.float32)] * len(pieces)
        by_length = defaultdict(list)
        for index, rows in enumerate(frames):
            if len(rows):
                by_length[len(rows)].append(index)
        for length, indices in by_length.items():
            streams = [pieces[i][0] for i in indices]
            inputs = {
                "input": np.stack([frames[i] for i in indices], axis=1).reshape(length * len(indices), -1),
                "grid": np.array([length, len(indices), _STATE_WIDTH], np.int64),
                "h": np.stack([stream.hidden for stream in streams])[None],
                "c": np.stack([stream.cell for stream in streams])[None],
            }
            probabilities, hidden, cell = self._session.run(None, inputs)  # [streams * length], 2 x [1, streams, width]
            for row, (index, stream) in enumerate(zip(indices, streams, strict=True)):
                scores[index] = probabilities[row * length : (row + 1) * length]
                stream.hidden, stream.cell = hidden[0, row].copy(), cell[0, row].copy()
        return scores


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
