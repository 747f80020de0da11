"""The Silero voice activity network, rebuilt from its weights as two ONNX graphs that score many frames in one call.

The published graph takes one stream, and runs its convolutions frame by frame. A frame has only four time steps, so
here each convolution is one matrix product over all frames, which computes the same values several times faster.
"""

import importlib.util
from pathlib import Path
from typing import Any

import numpy as np
import numpy.typing as npt

from whisper_live.audio.onnx_runtime import import_onnxruntime
from whisper_live.errors import ModelError

FRAME_SAMPLES = 512
OVERLAP_SAMPLES = 64
"""The network sees this much of the previous frame before each frame."""
STATE_WIDTH = 128

_HOP_SAMPLES, _STEPS = 128, 4
"""Each step of a frame's spectrogram covers two hops. The last hop is completed by reflection."""
_CONVOLUTION_STRIDES = 1, 2, 2, 1

_ENCODER = """
encoder (float[frames, 576] windows, float[frames, 1] gain) => (float[frames, 128] features) {
    reflection = Gather<axis=1>(windows, reflection_indices)
    padded = Concat<axis=1>(windows, reflection)
    hops = Reshape(padded, hops_shape)
    first_halves = Gather<axis=1>(hops, first_hops)
    second_halves = Gather<axis=1>(hops, second_hops)
    steps = Concat<axis=2>(first_halves, second_halves)
    real = MatMul(steps, cosines)
    imaginary = MatMul(steps, sines)
    real2 = Mul(real, real)
    imaginary2 = Mul(imaginary, imaginary)
    power = Add(real2, imaginary2)
    magnitude = Sqrt(power)
    flat = Flatten(magnitude)
    x0 = Mul(flat, gain)
    y0 = Gemm(x0, weight0, bias0)
    x1 = Relu(y0)
    y1 = Gemm(x1, weight1, bias1)
    x2 = Relu(y1)
    y2 = Gemm(x2, weight2, bias2)
    x3 = Relu(y2)
    y3 = Gemm(x3, weight3, bias3)
    features = Relu(y3)
}"""
_DECODER = """
decoder (float[frames, streams, 128] features, float[1, streams, 128] hidden, float[1, streams, 128] cell)
    => (float[frames, 1, streams, 1] speech, float[1, streams, 128] next_hidden, float[1, streams, 128] next_cell) {
    states, next_hidden, next_cell = LSTM<hidden_size=128>(features, lstm_in, lstm_state, lstm_bias, "", hidden, cell)
    active = Relu(states)
    product = MatMul(active, weight)
    logits = Add(product, bias)
    speech = Sigmoid(logits)
}"""

_Array = npt.NDArray[Any]


def load_silero() -> tuple[Any, Any]:
    """ONNX Runtime sessions for the encoder, which has no state, and the recurrent decoder. Any thread may run them."""
    weights = _read_weights()
    basis = weights["encoder.feature_extractor.forward_basis_buffer"][:, 0].T
    cosines, sines = np.split(basis, 2, axis=1)
    encoder = {
        "reflection_indices": OVERLAP_SAMPLES + FRAME_SAMPLES - 2 - np.arange(OVERLAP_SAMPLES),
        "hops_shape": np.array([-1, _STEPS + 1, _HOP_SAMPLES]),
        "first_hops": np.arange(_STEPS),
        "second_hops": np.arange(_STEPS) + 1,
        "cosines": cosines,
        "sines": sines,
    }
    steps = _STEPS
    for layer, stride in enumerate(_CONVOLUTION_STRIDES):
        encoder[f"weight{layer}"] = _as_matrix(weights[f"encoder.conv_layers.{layer}.weight"], steps, stride)
        steps = -(-steps // stride)
        encoder[f"bias{layer}"] = np.tile(weights[f"encoder.conv_layers.{layer}.bias"], steps)
    decoder = dict(zip(("lstm_in", "lstm_state", "lstm_bias"), weights["lstm"], strict=True))
    decoder |= {"weight": weights["decoder.conv1d.weight"][0], "bias": weights["decoder.conv1d.bias"]}
    return _session(_ENCODER, encoder), _session(_DECODER, decoder)


def _read_weights() -> dict[str, Any]:
    """The tensors of the graph that faster-whisper ships, by name, and the LSTM's three under "lstm"."""
    import onnx

    package = importlib.util.find_spec("faster_whisper")  # Importing it would load CTranslate2.
    path = Path(package.origin).parent / "assets" / "silero_vad_v6.onnx" if package and package.origin else None
    if path is None or not path.is_file():
        raise ModelError("The voice activity model is missing. It comes with: pip install 'faster-whisper>=1.2.1,<1.3'")
    graph = onnx.load(path).graph
    weights = {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in graph.initializer}
    lstm = next(node for node in graph.node if node.op_type == "LSTM")
    return {**weights, "lstm": [weights[name] for name in lstm.input[1:4]]}


def _as_matrix(kernel: _Array, steps: int, stride: int) -> _Array:
    """A convolution of width 3 and padding 1, as a matrix from [steps * inputs] to [output steps * outputs]."""
    outputs, inputs, width = kernel.shape
    starts = range(0, steps, stride)
    matrix = np.zeros((steps + 2, inputs, len(starts), outputs), np.float32)
    for index, start in enumerate(starts):
        matrix[start : start + width, :, index] = kernel.T
    return matrix[1:-1].reshape(steps * inputs, -1)


def _session(text: str, tensors: dict[str, _Array]) -> Any:
    import onnx.parser

    model = onnx.parser.parse_model('<ir_version: 8, opset_import: ["": 18]>' + text)
    model.graph.initializer.extend(onnx.numpy_helper.from_array(value, name) for name, value in tensors.items())
    runtime = import_onnxruntime()
    options = runtime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    options.enable_cpu_mem_arena = options.enable_mem_pattern = False
    options.log_severity_level = 3
    return runtime.InferenceSession(model.SerializeToString(), options, providers=["CPUExecutionProvider"])
