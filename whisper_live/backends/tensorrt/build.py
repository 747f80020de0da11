"""From a checkpoint to a folder of engines."""

import re
import shutil
import tempfile
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import TypeAlias

import onnx
import torch
from filelock import FileLock

from whisper_live.backends.tensorrt import export
from whisper_live.backends.tensorrt.export import Range
from whisper_live.backends.tensorrt.library import import_tensorrt
from whisper_live.backends.tensorrt.manifest import (
    DECODER_WEIGHTS,
    ENCODER,
    FORMAT_VERSION,
    LAYER,
    LAYER_WEIGHTS,
    PRECISIONS,
    STEM,
    TOKENIZER,
    Manifest,
    Target,
    is_replaceable,
)
from whisper_live.backends.tensorrt.parakeet import export as parakeet_export
from whisper_live.errors import ModelError, OptionError
from whisper_live.models.cache import cached_folder, publish_folder
from whisper_live.models.family import family_of
from whisper_live.models.files import ModelFiles
from whisper_live.models.parakeet import checkpoint as parakeet
from whisper_live.models.whisper import checkpoint as whisper
from whisper_live.progress import progress_bar
from whisper_live.runtime.memory import return_freed_memory

Checkpoint: TypeAlias = whisper.Checkpoint | parakeet.Checkpoint


def open_checkpoint(files: ModelFiles) -> Checkpoint:
    return parakeet.Checkpoint(files) if family_of(files).name == "parakeet" else whisper.Checkpoint(files)


def build_folder(checkpoint: Checkpoint, precision: str | None, gpu_id: int, folder: Path) -> None:
    """The folder appears whole or not at all. An earlier build in it stays until the new one is complete."""
    manifest = _manifest(checkpoint, precision, gpu_id)
    folder = folder.expanduser().resolve()
    try:
        if folder.exists() and (folder.is_mount() or folder == Path.cwd()):
            raise ModelError(f"{folder} cannot be replaced in one step. Name a new folder inside it")
        new, old = (folder.with_name(f".{folder.name}.{state}") for state in ("new", "old"))
        folder.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(folder.with_name(f".{folder.name}.lock")):
            if folder.exists() and not (folder.is_dir() and is_replaceable(folder)):
                raise ModelError(f"{folder} exists, and is not a folder of engines from this command. Name a new one")
            for left_over in (new, old):
                shutil.rmtree(left_over, ignore_errors=True)
            publish_folder(new, lambda staging: _fill(staging, checkpoint, manifest, gpu_id))
            if folder.exists():
                folder.rename(old)
            new.rename(folder)
            shutil.rmtree(old, ignore_errors=True)
    except OSError as error:
        raise ModelError(f"Cannot write the engines to {folder}: {error}") from error


def cached_engines(checkpoint: Checkpoint, precision: str | None, gpu_id: int, cache_path: Path) -> Path:
    manifest = _manifest(checkpoint, precision, gpu_id)
    target = manifest.target
    parts = manifest.precision, target.library, target.version, target.platform, target.compute_capability or "any"
    unnamed = "-".join([checkpoint.files.fingerprint[:24], *parts])
    name = "-".join([unnamed, *re.findall(r"\w+", target.gpu or "")])
    # Engines that an earlier release built are used as they are: the cache may be read-only, and a build is slow.
    # Their folders do not name the GPU. If it was another, TensorRT warns.
    for version, known in (FORMAT_VERSION, name), (2, unnamed), (1, unnamed):
        if (folder := cache_path.expanduser() / f"tensorrt-v{version}" / known).is_dir():
            return folder
    return cached_folder(
        cache_path, "tensorrt", FORMAT_VERSION, name, lambda to: _fill(to, checkpoint, manifest, gpu_id)
    )


def build_engine(graph_file: Path, engine_file: Path, ranges: dict[str, Range]) -> None:
    """Build for the current GPU, in the graph's own types. `ranges` has the sizes of its named dimensions."""
    library = import_tensorrt()
    trt = library.api
    builder = trt.Builder(library.logger)
    # TensorRT 11 knows no other kind of network, and has deprecated the flag.
    typed = getattr(trt.NetworkDefinitionCreationFlag, "STRONGLY_TYPED", None)
    network = builder.create_network(0 if typed is None else 1 << int(typed))
    parser = trt.OnnxParser(network, library.logger)
    if not parser.parse_from_file(str(graph_file)):
        causes = "; ".join(parser.get_error(index).desc() for index in range(parser.num_errors))
        raise ModelError(f"{library.name} {library.version} cannot read the graph of {engine_file.name}: {causes}")

    profile = builder.create_optimization_profile()
    for tensor in onnx.load(graph_file, load_external_data=False).graph.input:
        sizes = [ranges[d.dim_param] if d.dim_param else [d.dim_value] * 3 for d in tensor.type.tensor_type.shape.dim]
        profile.set_shape(tensor.name, *zip(*sizes, strict=True))
    config = builder.create_builder_config()
    config.add_optimization_profile(profile)
    # This sizes a call's memory by its own shapes. TensorRT-RTX's REQUIRE_USER_ALLOCATION flag would prevent that.
    if hasattr(trt.PreviewFeature, "RUNTIME_ACTIVATION_RESIZE_10_10"):  # A later version may make it the default.
        config.set_preview_feature(trt.PreviewFeature.RUNTIME_ACTIVATION_RESIZE_10_10, True)
    config.max_aux_streams = 0
    engine = builder.build_serialized_network(network, config)
    if engine is None:
        raise ModelError(f"{library.name} {library.version} failed to build {engine_file.name}, and logged why above")
    engine_file.write_bytes(engine)


def _manifest(checkpoint: Checkpoint, precision: str | None, gpu_id: int) -> Manifest:
    if precision not in (None, *PRECISIONS):
        raise OptionError(f"--compute_type {precision} does not run on TensorRT; these do: {', '.join(PRECISIONS)}")
    target = Target.here(gpu_id)
    return Manifest(FORMAT_VERSION, checkpoint.files.name, precision or PRECISIONS[0], checkpoint.shape, target)


def _fill(folder: Path, checkpoint: Checkpoint, manifest: Manifest, gpu_id: int) -> None:
    shutil.copyfile(checkpoint.vocabulary.file, folder / TOKENIZER)
    precision = manifest.precision
    if isinstance(checkpoint, parakeet.Checkpoint):
        parakeet_export.export_decoder_weights(checkpoint, folder / DECODER_WEIGHTS)
        exports = {ENCODER: partial(parakeet_export.export_encoder, checkpoint, precision)}
        ranges, language = parakeet_export.RANGES, checkpoint.files.read("generation_config.json").get("language")
    else:
        export.export_decoder_weights(checkpoint, precision, folder / DECODER_WEIGHTS)
        export.export_layer_weights(checkpoint, precision, folder / LAYER_WEIGHTS)
        exports = {
            STEM: partial(export.export_stem, checkpoint, precision),
            LAYER: partial(export.export_layer, checkpoint, precision),
        }
        ranges, language = export.RANGES, whisper.trained_language(checkpoint.files, checkpoint.vocabulary)
    # A graph can be as large as the model, and the system's temporary folder is often in memory.
    with (
        tempfile.TemporaryDirectory(dir=folder) as scratch,
        progress_bar(f"Building the engines for {manifest.model}", 2 * len(exports)) as advance,
        torch.cuda.device(gpu_id) if manifest.target.compute_capability else nullcontext(),
    ):
        graph_file = Path(scratch, "graph.onnx")
        for name, write_graph in exports.items():
            write_graph(graph_file)
            advance()
            build_engine(graph_file, folder / name, ranges)
            advance()
    manifest.write(folder, {name: [size.smallest, size.largest] for name, size in ranges.items()}, language)
    return_freed_memory()
