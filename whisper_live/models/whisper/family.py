"""Whisper as a family of models."""

from dataclasses import replace
from pathlib import Path
from typing import ClassVar

from whisper_live.models.family import Family
from whisper_live.models.files import ModelFiles
from whisper_live.models.whisper.attempts import Attempts, attempts
from whisper_live.models.whisper.checkpoint import Checkpoint, with_languages
from whisper_live.models.whisper.hotwords import supported_hotwords
from whisper_live.models.whisper.job import Job, Output
from whisper_live.models.whisper.vocabulary import Vocabulary
from whisper_live.models.whisper.windows import FRAMES_PER_S
from whisper_live.recognition.requests import Capabilities, Request

_PROBE_TOKENS = 6
"""About as many tokens as a live pass adds to its prefix."""
_CACHED_UPDATE_COST_S = 6.0
"""The window seconds of one update of a stream's text, if the encoder keeps its past."""
_BEAM_UPDATE_COST_S = 12.0
"""The same if commit passes keep their beam under load, as on a CPU. Their many steps then outweigh the encoder."""


class Whisper(Family[Vocabulary]):
    name = "whisper"
    credit = "OpenAI", "https://github.com/openai/whisper"
    job_type, output_type = Job, Output
    backends: ClassVar = {
        "faster_whisper": "faster_whisper.loader",
        "onnxruntime": "cpu.onnxruntime_loader",
        "openvino": "cpu.openvino_loader",
        "torch": "pytorch.loader",
        "tensorrt": "tensorrt.loader",
    }

    @classmethod
    def recognises(cls, files: ModelFiles) -> bool:
        return files.read("config.json").get("model_type") == cls.name

    @classmethod
    def check_checkpoint(cls, files: ModelFiles) -> None:
        Checkpoint(files)

    @classmethod
    def read_vocabulary(cls, file: Path) -> Vocabulary:
        return Vocabulary(file)

    def described(self, files: ModelFiles) -> Capabilities:
        return with_languages(self.capabilities, files, self.vocabulary)

    def attempts(self, request: Request) -> Attempts:
        return attempts(request, self)

    def cost_s(self, job: Job) -> float:
        return job.window_frames / FRAMES_PER_S

    def saved_s(self, output: Output) -> float:
        return output.kept_frames / FRAMES_PER_S

    @property
    def update_cost_s(self) -> float:
        if self.capabilities.beams_under_load and not self.capabilities.merges_passes:
            return _BEAM_UPDATE_COST_S
        return super().update_cost_s if self.capabilities.partial_fresh_s is None else _CACHED_UPDATE_COST_S

    def probe(self, request: Request) -> Job:
        return replace(next(self.attempts(request)), max_tokens=_PROBE_TOKENS)

    def supported_hotwords(self, hotwords: str, prompt: str) -> tuple[str, str | None]:
        return supported_hotwords(hotwords, prompt, self.vocabulary, self.capabilities.checks_drafts)


FAMILY = Whisper
