"""Parakeet as a family of models."""

from dataclasses import replace
from pathlib import Path
from typing import Any, ClassVar

from whisper_live.audio import to_seconds
from whisper_live.errors import ModelError, OptionError
from whisper_live.models.family import Family
from whisper_live.models.files import Format, ModelFiles
from whisper_live.models.parakeet.attempts import Attempts, attempts
from whisper_live.models.parakeet.checkpoint import Checkpoint
from whisper_live.models.parakeet.job import Job, Output
from whisper_live.models.parakeet.vocabulary import Vocabulary
from whisper_live.recognition.languages import language_code
from whisper_live.recognition.requests import Capabilities, Request
from whisper_live.recognition.rules import Rule
from whisper_live.recognition.terms import term_list

_NEEDLESS_RULES = frozenset({Rule.PACK_OPEN_JOIN, Rule.PACK_CROSSING_WORD, Rule.DIGIT_CONTEXT})
"""Parakeet neither misplaces words nor miscounts digits, and it reads worse in the short windows that these make."""


class Parakeet(Family[Vocabulary]):
    name = "parakeet"
    job_type, output_type = Job, Output
    backends: ClassVar = {
        "onnxruntime": "parakeet_cpu.loader",
        "torch": "parakeet_torch.loader",
        "tensorrt": "tensorrt.parakeet.loader",
    }
    credit = "NVIDIA", "https://huggingface.co/nvidia/parakeet-tdt-0.6b-v3"
    takes_prompt = False
    refuses_options = True

    @classmethod
    def recognises(cls, files: ModelFiles) -> bool:
        """Parakeet's CTC and RNN-T models count too, so that the error says what they lack."""
        if files.format is Format.ENGINES:
            return files.read("manifest.json").get("family") == cls.name
        return str(files.read("config.json").get("model_type")).startswith(cls.name)

    @classmethod
    def check_checkpoint(cls, files: ModelFiles) -> None:
        _ = Checkpoint(files).vocabulary

    @classmethod
    def read_vocabulary(cls, file: Path) -> Vocabulary:
        return Vocabulary(file)

    def described(self, files: ModelFiles) -> Capabilities:
        """A fine-tune may name its language, which can be one that the stock model lacks."""
        settings = "manifest.json" if files.format is Format.ENGINES else "generation_config.json"
        try:
            code = language_code(str(files.read(settings).get("language") or ""))
        except OptionError as error:
            raise ModelError(f"The {settings} of {files.name} cannot be used: {error}") from error
        known = self.capabilities
        return replace(known, languages=known.languages | {code}, default_language=code) if code else known

    def attempts(self, request: Request) -> Attempts:
        return attempts(request, self.vocabulary, self.capabilities.languages, self.rules)

    def cost_s(self, job: Job) -> float:
        return to_seconds(len(job.samples))

    def supported_hotwords(self, hotwords: str, prompt: str) -> tuple[str, str | None]:
        terms = term_list(hotwords)
        unspaced = terms.unspaced and "Hotwords in scripts without spaces are left out, since the model takes no prompt"
        return hotwords, ". ".join(warning for warning in (terms.warning, unspaced) if warning) or None


def capabilities(backend: str, device: str, vocabulary: Vocabulary, **particular: Any) -> Capabilities:
    """What Parakeet can do on any backend, with the fields that are `particular` to this one."""
    shared = Capabilities(
        backend,
        device,
        vocabulary.languages,
        translates=False,
        max_beam_size=1,
        starts_at_sentences=True,
        keeps_context=True,
        needless_rules=_NEEDLESS_RULES,
    )
    return replace(shared, **particular)


FAMILY = Parakeet
