"""The releases, and a very small random checkpoint. A test module imports the fixtures that it uses."""

import io
import json
import os
import re
import shutil
import subprocess
import sys
import tarfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import save_file

COMMITS = {"0.1.0": "0079837", "0.2.0": "6933e85"}
PAGES_FOR_DEVELOPERS = "architecture.md", "benchmarks.md"

SMALL_CONFIG = {
    "model_type": "whisper",
    "num_mel_bins": 80,
    "d_model": 128,
    "vocab_size": 51865,
    "max_source_positions": 1500,
    "max_target_positions": 448,
    **{f"{side}_layers": 2 for side in ("encoder", "decoder")},
    **{f"{side}_attention_heads": 2 for side in ("encoder", "decoder")},
    **{f"{side}_ffn_dim": 128 for side in ("encoder", "decoder")},
}


@dataclass(frozen=True)
class Release:
    version: str
    folder: Path

    @classmethod
    def unpack(cls, version, folder):
        archive = subprocess.run(
            ["git", "archive", COMMITS[version]], cwd=Path(__file__).parents[2], capture_output=True
        )
        assert archive.returncode == 0, f"These tests need a full clone: {archive.stderr.decode()}"
        with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
            files.extractall(folder, filter="data")
        return cls(version, folder)

    @property
    def environment(self):
        return os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, [str(self.folder), os.getenv("PYTHONPATH")]))}

    @property
    def manual(self):
        pages = self.folder / "README.md", *sorted((self.folder / "docs").rglob("*.md"))
        return "\n".join(page.read_text() for page in pages if page.name not in PAGES_FOR_DEVELOPERS)

    def code_blocks(self, language):
        return re.findall(rf"^```{language}\n(.*?)^```", self.manual, re.DOTALL | re.MULTILINE)

    def run(self, *arguments):
        """Run `python ARGUMENTS...` on the released source tree, and return its standard output."""
        command = [sys.executable, *map(str, arguments)]
        result = subprocess.run(command, cwd=self.folder, env=self.environment, capture_output=True, text=True)
        assert result.returncode == 0, result.stderr
        return result.stdout


@pytest.fixture(scope="session")
def run_release(tmp_path_factory):
    """`Release.run` of the first release."""
    return Release.unpack("0.1.0", tmp_path_factory.mktemp("release")).run


@pytest.fixture(scope="session")
def small_checkpoint(tiny_files, tmp_path_factory):
    """The folder of a Hugging Face checkpoint with Whisper's vocabulary and seeded random weights, 15 MB in all."""
    folder = tmp_path_factory.mktemp("small_checkpoint")
    save_file({f"model.{name}": value for name, value in _random_weights().items()}, folder / "model.safetensors")
    (folder / "config.json").write_text(json.dumps(SMALL_CONFIG))
    (folder / "generation_config.json").write_text(json.dumps({"alignment_heads": [[1, 0], [1, 1]]}))
    shutil.copyfile(tiny_files.folder / "tokenizer.json", folder / "tokenizer.json")
    return folder


def _random_weights():
    width = SMALL_CONFIG["d_model"]
    matrices = {
        "encoder.conv1": (width, SMALL_CONFIG["num_mel_bins"], 3),
        "encoder.conv2": (width, width, 3),
        "encoder.embed_positions": (SMALL_CONFIG["max_source_positions"], width),
        "decoder.embed_positions": (SMALL_CONFIG["max_target_positions"], width),
        "decoder.embed_tokens": (SMALL_CONFIG["vocab_size"], width),
    }
    norms = ["encoder.layer_norm", "decoder.layer_norm"]
    for side, attentions in ("encoder", ["self_attn"]), ("decoder", ["self_attn", "encoder_attn"]):
        linears = ["fc1", "fc2", *(f"{name}.{part}_proj" for name in attentions for part in ("q", "k", "v", "out"))]
        for layer in range(SMALL_CONFIG[f"{side}_layers"]):
            matrices |= {f"{side}.layers.{layer}.{name}": (width, width) for name in linears}
            norms += [f"{side}.layers.{layer}.{name}_layer_norm" for name in ("final", *attentions)]

    random = np.random.default_rng(0)
    weights = {f"{name}.weight": 0.1 * random.standard_normal(shape, np.float32) for name, shape in matrices.items()}
    weights |= {f"{name}.weight": random.normal(1, 0.1, width) for name in norms}
    biased = [name for name in (*matrices, *norms) if "embed" not in name and not name.endswith("k_proj")]
    weights |= {f"{name}.bias": random.normal(0, 0.1, width) for name in biased}
    return {name: value.astype(np.float16) for name, value in weights.items()}
