"""Checkpoints to CTranslate2's format, without torch or transformers. faster-whisper itself can load the result."""

import json
import shutil
from contextlib import suppress
from pathlib import Path

import numpy as np

from whisper_live.models.cache import cached_folder
from whisper_live.models.whisper.checkpoint import Checkpoint
from whisper_live.models.whisper.ctranslate2_file import stored_tensors
from whisper_live.progress import progress_bar

FORMAT_VERSION = 1
_PREPROCESSOR = "preprocessor_config.json"
_USUAL_MEL_BINS = 80
"""What faster-whisper assumes of a folder that has no _PREPROCESSOR."""


def converted(checkpoint: Checkpoint, compute_type: str, cache_path: Path) -> Path:
    """The checkpoint's CTranslate2 folder in the cache, with weights stored as `compute_type` uses them."""
    stored = "int8" if compute_type.startswith("int8") else compute_type
    name = f"{checkpoint.files.fingerprint[:24]}-{stored}"
    folder = cached_folder(cache_path, "ctranslate2", FORMAT_VERSION, name, lambda to: convert(checkpoint, stored, to))
    if checkpoint.shape.mel_bins != _USUAL_MEL_BINS and not (folder / _PREPROCESSOR).exists():
        # An earlier release's folder lacks the file. We do not need it, so the folder may be read-only.
        with suppress(OSError):
            _write_preprocessor(checkpoint, folder)
    return folder


def _write_preprocessor(checkpoint: Checkpoint, folder: Path) -> None:
    (folder / _PREPROCESSOR).write_text(json.dumps({"feature_size": checkpoint.shape.mel_bins}))


def convert(checkpoint: Checkpoint, quantization: str, folder: Path) -> None:
    from ctranslate2.specs import WhisperSpec
    from ctranslate2.specs.model_spec import index_spec

    shape, vocabulary = checkpoint.shape, checkpoint.vocabulary
    spec = WhisperSpec(shape.encoder_layers, shape.heads, shape.decoder_layers, shape.heads)
    variables, no_bias = stored_tensors(shape.encoder_layers, shape.decoder_layers), np.zeros(shape.width, np.float32)
    with progress_bar(f"Converting {checkpoint.files.name}", len(variables) + 2) as advance:
        for variable, names in variables.items():
            scope, _, attribute = variable.rpartition("/")
            tensors = [no_bias if name.endswith("k_proj.bias") else checkpoint.tensor(name) for name in names]
            setattr(index_spec(spec, scope), attribute, np.concatenate(tensors))
            advance()
        spec.register_vocabulary(vocabulary.names(shape.vocabulary_size))
        spec.config.suppress_ids = [
            token for token in vocabulary.suppressed(shape.vocabulary_size) if token < vocabulary.no_timestamps
        ]
        spec.config.suppress_ids_begin = list(vocabulary.suppressed_first)
        spec.config.lang_ids = sorted(vocabulary.language_codes)
        spec.config.alignment_heads = list(shape.alignment_heads)
        spec.validate()
        spec.optimize(quantization)
        advance()
        spec.save(str(folder))
        shutil.copyfile(vocabulary.file, folder / "tokenizer.json")
        _write_preprocessor(checkpoint, folder)
        advance()
