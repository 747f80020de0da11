"""An engine folder's manifest, which is checked before anything is loaded."""

import json
import platform
import shlex
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import torch

from whisper_live.backends.tensorrt.library import cuda_device, import_tensorrt
from whisper_live.errors import ModelError
from whisper_live.models.files import file_digest, read_json
from whisper_live.models.parakeet.checkpoint import Shape as ParakeetShape
from whisper_live.models.whisper.checkpoint import Shape as WhisperShape

PRECISIONS = "float16", "float32"
MANIFEST = "manifest.json"
ENCODER, DECODER, EMBEDDINGS, TOKENIZER = "encoder.engine", "decoder.engine", "embeddings.safetensors", "tokenizer.json"
STEM, LAYER = "stem.engine", "layer.engine"
LAYER_WEIGHTS, DECODER_WEIGHTS = "layers.safetensors", "decoder.safetensors"
FORMAT_VERSION = 3
"""The one that is built. A change to the graphs' inputs, outputs or ranges takes a new version."""


@dataclass(frozen=True, slots=True)
class Target:
    """What engines are built with and for. They run nowhere else."""

    library: str
    version: str
    platform: str
    compute_capability: str | None
    """None for TensorRT-RTX, whose engines are not tied to one GPU."""
    gpu: str | None = None
    """The GPU's model, whose cores and shared memory the kernels were chosen for. It is None for TensorRT-RTX, and
    in the manifests of releases before 0.3.0."""

    @classmethod
    def here(cls, gpu_id: int) -> "Target":
        library, system = import_tensorrt(), f"{platform.system()}-{platform.machine()}".lower()
        if library.rtx:
            return cls(library.name, library.version, system, None)
        gpu = torch.cuda.get_device_properties(cuda_device(gpu_id))
        return cls(library.name, library.version, system, f"{gpu.major}.{gpu.minor}", gpu.name)


@dataclass(frozen=True, slots=True)
class Manifest:
    format_version: int
    model: str
    """The name or path that was given to `build-engine`."""
    precision: str
    shape: WhisperShape | ParakeetShape
    target: Target

    @property
    def files(self) -> tuple[str, ...]:
        if self.format_version == 1:
            return ENCODER, DECODER, EMBEDDINGS, TOKENIZER
        if self.format_version == 2 or isinstance(self.shape, ParakeetShape):
            return ENCODER, DECODER_WEIGHTS, TOKENIZER
        return STEM, LAYER, LAYER_WEIGHTS, DECODER_WEIGHTS, TOKENIZER

    def write(self, folder: Path, ranges: dict[str, list[int]], language: str | None) -> None:
        """`language` is the one that a fine-tune was trained on, which is the default for its clients."""
        files = {
            name: {"bytes": (folder / name).stat().st_size, "sha256": file_digest(folder / name)} for name in self.files
        }
        family = "parakeet" if isinstance(self.shape, ParakeetShape) else "whisper"
        content = {**asdict(self), "family": family, "language": language, "ranges": ranges, "files": files}
        (folder / MANIFEST).write_text(json.dumps(content, indent=2) + "\n")


def checked_manifest(folder: Path, target: Target, cache_path: Path | None) -> Manifest:
    """The folder's manifest, if its files are whole and were built for `target`."""
    if not (folder / MANIFEST).is_file():
        from_llm = any(folder.glob("*/rank*.engine")) or any(folder.glob("rank*.engine"))
        cause = "holds TensorRT-LLM engines, which this server does not run" if from_llm else f"has no {MANIFEST}"
        raise unusable(folder, f"It {cause}")
    model = "MODEL"
    try:
        content = read_json(folder / MANIFEST)
        if isinstance(content.get("model"), str):
            model = content["model"]
        if (version := content["format_version"]) not in range(1, FORMAT_VERSION + 1):
            raise ModelError(f"Its format is version {version!r}, and this release reads up to {FORMAT_VERSION}")
        precision = PRECISIONS[PRECISIONS.index(content["precision"])]
        manifest = Manifest(version, model, precision, _shape(content), Target(**content["target"]))
        _check_target(manifest.target, target)
        for name in manifest.files:
            _check_file(folder / name, content["files"][name]["bytes"], content["files"][name]["sha256"], cache_path)
    except (KeyError, TypeError, ValueError, AttributeError) as error:
        raise unusable(folder, f"Its {MANIFEST} is damaged, or another program's ({error!r})", model) from error
    except (ModelError, OSError) as error:
        raise unusable(folder, str(error), model) from error
    return manifest


def unusable(folder: Path, cause: str, model: str = "MODEL", *flags: str) -> ModelError:
    command = build_command(folder, model, *flags)
    return ModelError(f"The engines in {folder} cannot be used. {cause}. Build them with: {command}")


def build_command(folder: Path, model: str, *flags: str) -> str:
    destination = str(folder) if is_replaceable(folder) else "NEW_FOLDER"
    return shlex.join(["whisper-live", "build-engine", model, destination, *flags])


def is_replaceable(folder: Path) -> bool:
    """Whether the folder holds nothing but what a build writes. A lone tokenizer or manifest is somebody else's."""
    names = {path.name for path in folder.iterdir()}
    others = names - {ENCODER, DECODER, STEM, LAYER}
    return not names or (
        others != names and others <= {MANIFEST, LAYER_WEIGHTS, DECODER_WEIGHTS, EMBEDDINGS, TOKENIZER}
    )


def _shape(content: dict[str, Any]) -> WhisperShape | ParakeetShape:
    """Manifests before format 3 name no family."""
    sizes = dict(content["shape"])
    if content.get("family") == "parakeet":
        return ParakeetShape(durations=tuple(sizes.pop("durations")), **sizes)
    heads = tuple((int(layer), int(head)) for layer, head in sizes.pop("alignment_heads"))
    return WhisperShape(**{name: int(size) for name, size in sizes.items()}, alignment_heads=heads)


def _check_target(built: Target, here: Target) -> None:
    if (built.library, built.version) != (here.library, here.version):
        raise ModelError(f"They were built with {built.library} {built.version}; this is {here.library} {here.version}")
    if built.platform != here.platform:
        raise ModelError(f"They were built on {built.platform}; this is {here.platform}")
    if built.compute_capability != here.compute_capability:
        raise ModelError(
            f"They were built for a GPU of compute capability {built.compute_capability}; "
            f"this one has {here.compute_capability}"
        )
    if built.gpu not in (None, here.gpu):
        raise ModelError(f"They were built for another model of GPU, {built.gpu}; this one is {here.gpu}")


def _check_file(file: Path, size_bytes: int, digest: str, cache_path: Path | None) -> None:
    if not file.is_file():
        raise ModelError(f"{file.name} is missing")
    if (found := file.stat().st_size) < size_bytes:
        raise ModelError(f"{file.name} is truncated: it has {found} of {size_bytes} bytes")
    if file_digest(file, cache_path) != digest:
        raise ModelError(f"{file.name} is damaged: its hash is not the one in {MANIFEST}")
