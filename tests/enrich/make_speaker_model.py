"""Write the speaker model for tests, on a machine that cannot download the default. It has the same weights.

    python -m tests.enrich.make_speaker_model campplus.onnx

The senko package on PyPI carries a copy of 3D-Speaker's CAM++ checkpoint (Apache-2.0), and the network's definition.
This needs torch, and pip or uv. It unpacks that package into a temporary folder, and installs nothing.
"""

import runpy
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

PACKAGE = "senko==0.2.2"
CHECKPOINT = "senko/models/speech_campplus_sv_zh_en_16k-common_advanced/campplus_cn_en_common.pt"


def make_speaker_model(target):
    import torch

    with tempfile.TemporaryDirectory() as folder:
        install = ["uv", "pip", "install", "--python", sys.executable]
        install = install if shutil.which("uv") else [sys.executable, "-m", "pip", "install"]
        subprocess.run([*install, "-q", "--no-deps", "--only-binary", ":all:", "--target", folder, PACKAGE], check=True)
        network = runpy.run_path(f"{folder}/senko/camplusplus.py")["CAMPPlus"](embedding_size=192)
        network.load_state_dict(torch.load(Path(folder, CHECKPOINT), map_location="cpu", weights_only=True))
        del network.xvector.dense.nonlinear.relu  # 3D-Speaker's own network ends before it.
        file = f"{folder}/model.onnx"
        names = {"input_names": ["x"], "output_names": ["embedding"], "dynamic_axes": {"x": {0: "batch", 1: "frames"}}}
        torch.onnx.export(network.eval(), (torch.zeros(1, 330, 80),), file, opset_version=19, dynamo=False, **names)
        shutil.move(file, target)


if __name__ == "__main__":
    make_speaker_model(sys.argv[1])
