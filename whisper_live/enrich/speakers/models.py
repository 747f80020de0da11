"""The two networks, on ONNX Runtime: pyannote's segmentation, and a speaker embedding such as CAM++."""

import hashlib
from functools import cache
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import numpy.typing as npt
from numpy.lib.stride_tricks import sliding_window_view

from whisper_live.audio import SAMPLE_RATE, Samples
from whisper_live.audio.level import levelled
from whisper_live.audio.onnx_runtime import import_onnxruntime
from whisper_live.errors import ModelError
from whisper_live.models.hub import download_file

DEFAULT_SPEAKER_MODEL = (
    "csukuangfj/speaker-embedding-models/3dspeaker_speech_campplus_sv_zh_en_16k-common_advanced.onnx"
)
DEFAULT_SEGMENTATION_MODEL = "onnx-community/pyannote-segmentation-3.0/onnx/model.onnx"

FRAME_SAMPLES = 270
FIRST_FRAME_SAMPLE = 360
"""The segmentation's frames are that long, and the first one starts here."""
_CLASS_SPEAKERS = (0, 0, 0), (1, 0, 0), (0, 1, 0), (0, 0, 1), (1, 1, 0), (1, 0, 1), (0, 1, 1)
"""Which of a window's three speakers are active in each of the segmentation's classes."""

_MEL_BINS = 80
_WINDOW_SAMPLES = 400
_HOP_SAMPLES = 160
_FFT_SAMPLES = 512

Floats: TypeAlias = npt.NDArray[np.float32]


class SpeakerModels:
    """Any number of threads may use it at once. Each call runs on the calling thread alone."""

    def __init__(self, speaker_model: str | None, segmentation_model: str | None) -> None:
        """Each name is an ONNX file or a hub id. This blocks while they are downloaded, and raises ModelError."""
        file = _model_file(speaker_model or DEFAULT_SPEAKER_MODEL)
        self._embedding = _session(file)
        if [each.shape[2:] for each in self._embedding.get_inputs()] != [[_MEL_BINS]]:
            raise ModelError(f"{file.name} is not a speaker embedding model that takes [batch, frames, {_MEL_BINS}]")
        segmentation_file = _model_file(segmentation_model or DEFAULT_SEGMENTATION_MODEL)
        self._segmentation = _session(segmentation_file)
        if self._segmentation.get_outputs()[0].shape[2:] != [len(_CLASS_SPEAKERS)]:
            raise ModelError(f"{segmentation_file.name} is not a segmentation model of pyannote's third version")
        self._input_name = self._embedding.get_inputs()[0].name
        with file.open("rb") as content:
            self.fingerprint = hashlib.file_digest(content, "sha256").hexdigest()[:8]
        """Embeddings can be compared only if they come from models with the same fingerprint."""
        self.embedding_size = len(self.embed(np.sin(np.arange(SAMPLE_RATE // 4, dtype=np.float32))))

    def segment(self, samples: Samples) -> Floats:
        """For up to 10 s of audio, the probability that each of three speakers talks, as [frames, 3]."""
        name = self._segmentation.get_inputs()[0].name
        log_probabilities = self._segmentation.run(None, {name: levelled(samples)[None, None]})[0][0]
        return np.asarray(np.exp(log_probabilities) @ np.array(_CLASS_SPEAKERS, np.float32))

    def embed(self, samples: Samples) -> Floats:
        """A vector of length 1 for the voice in the audio."""
        # WeSpeaker's networks, whose input has this name, were trained with another window than 3D-Speaker's.
        features = filterbank(levelled(samples), hamming=self._input_name == "feats")
        vector = self._embedding.run(None, {self._input_name: (features - features.mean(axis=0))[None]})[0].ravel()
        return np.asarray(vector / np.linalg.norm(vector), np.float32)


def filterbank(samples: Samples, hamming: bool = False) -> Floats:
    """Kaldi's log mel filterbank without dither, as [frames, 80]. The window is Povey's, unless `hamming`."""
    frames = sliding_window_view(samples, _WINDOW_SAMPLES)[::_HOP_SAMPLES]
    frames = frames - frames.mean(axis=1, keepdims=True)
    frames = frames - 0.97 * np.concatenate([frames[:, :1], frames[:, :-1]], axis=1)
    window = np.hamming(_WINDOW_SAMPLES) if hamming else np.hanning(_WINDOW_SAMPLES) ** 0.85
    power = np.abs(np.fft.rfft(frames * window.astype(np.float32), _FFT_SAMPLES)) ** 2
    # A matrix product would wake BLAS threads, which spin on the speech model's cores.
    energy = np.einsum("tf,bf->tb", power, _mel_filters())
    return np.asarray(np.log(np.maximum(energy, np.finfo(np.float32).eps)), np.float32)


@cache
def _mel_filters() -> Floats:
    mels = 1127 * np.log1p(np.fft.rfftfreq(_FFT_SAMPLES, 1 / SAMPLE_RATE) / 700)
    centres, spacing = np.linspace(1127 * np.log1p(20 / 700), mels[-1], _MEL_BINS + 2, retstep=True)
    return np.asarray((1 - np.abs(mels - centres[1:-1, None]) / spacing).clip(min=0), np.float32)


def _model_file(name: str) -> Path:
    """A file, or a hub id as OWNER/REPOSITORY/FILE. A repository alone stands for its model.onnx."""
    if (path := Path(name).expanduser()).is_file():
        return path
    parts = name.split("/")
    if len(parts) < 2 or not parts[0][:1].isalnum() or path.parent.is_dir():
        raise ModelError(f"{path.name} is neither a file nor a hub id of the form OWNER/REPOSITORY/FILE.onnx")
    return download_file("/".join(parts[:2]), "/".join(parts[2:]) or "model.onnx")


def _session(file: Path) -> Any:
    runtime = import_onnxruntime()
    options = runtime.SessionOptions()
    options.intra_op_num_threads = 1
    options.enable_mem_pattern = False  # It would keep a plan for each length of input.
    try:
        return runtime.InferenceSession(file, options, providers=["CPUExecutionProvider"])
    except Exception as error:  # ONNX Runtime's errors have no common base.
        raise ModelError(f"{file.name} is not an ONNX model that can be loaded") from error
