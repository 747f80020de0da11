"""Install this folder, with the fastest backend that this machine can run, into the Python that runs this script."""

import argparse
import platform
import shlex
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

from whisper_live.runtime.nvidia_driver import OLDEST_DRIVERS, compute_capability, driver_fault, installed_driver

_OLDEST_GPUS = {12: 7.0, 13: 7.5}
"""For each major version of CUDA, the lowest compute capability that PyTorch's wheels have code for."""
_CUDA_12_TORCH = "torch>=2.8,<2.11"
"""On PyPI, PyTorch's wheels are built for CUDA 13 from 2.11 on."""
_PYTORCH_INDEXES = {12: "https://download.pytorch.org/whl/cu128", 13: "https://download.pytorch.org/whl/cu130"}
"""PyPI has no wheels with CUDA for Windows, and none with CUDA 12 for Arm."""
_TORCH_EXTRAS = {"torch", "tensorrt", "tensorrt-rtx"}
"""The extras that need PyTorch."""


class Plan(NamedTuple):
    explanation: str
    """What was found, what is chosen, and how much that downloads."""
    installs: list[list[str]]
    """The arguments of each `pip install`."""


def plan(target: str, wanted_extras: list[str]) -> Plan:
    """`target` is the source folder, as pip takes it."""
    extras, torch = list(wanted_extras), list[str]()
    on_x86, driver = platform.machine().lower() in ("x86_64", "amd64"), installed_driver()
    fault = driver_fault("12", driver) if driver else "No NVIDIA GPU was found"
    if driver and (cuda := _newest_cuda(driver, compute_capability())):
        # cuBLAS 12 is for -b faster_whisper and -fw. CTranslate2 has no CUDA on Arm.
        extras += ["torch", "cuda"] if on_x86 else ["torch"]
        torch = [_CUDA_12_TORCH] if cuda == 12 else []
        explanation = f"NVIDIA driver {driver}: installing the torch backend, with PyTorch for CUDA {cuda} (about 4 GB)"
        if sys.platform == "win32" or (cuda == 12 and not on_x86):
            first = ["--upgrade", "--index-url", _PYTORCH_INDEXES[cuda], *(torch or ["torch"])]
            return Plan(explanation, [first, [_with_extras(target, extras)]])
    elif not fault and on_x86:
        extras.append("cuda")
        explanation = "This GPU is too old for PyTorch: installing the faster_whisper backend, with cuBLAS (about 1 GB)"
    else:
        size = "about 4 GB with PyTorch" if _TORCH_EXTRAS & set(extras) else "about 0.2 GB"
        explanation = f"{fault or 'No backend supports this GPU'}. Installing for the CPU ({size})"
    return Plan(explanation, [[_with_extras(target, extras), *torch]])


def _newest_cuda(driver: str, capability: float | None) -> int | None:
    """The newest major version of CUDA for which PyTorch has wheels that this driver and GPU can run."""
    usable = [cuda for cuda, oldest in OLDEST_DRIVERS.items() if int(driver.partition(".")[0]) >= oldest]
    return max((cuda for cuda in usable if not capability or capability >= _OLDEST_GPUS[cuda]), default=None)


def _with_extras(target: str, extras: list[str]) -> str:
    return f"{target}[{','.join(dict.fromkeys(extras))}]" if extras else target


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("extras", nargs="*", metavar="EXTRA", help="further extras, such as tensorrt or ray")
    parser.add_argument("--editable", action="store_true", help="run the code in this folder, not a copy of it")
    parser.add_argument("--dry_run", action="store_true", help="only show the commands")
    arguments = parser.parse_args()
    extras = [extra for given in arguments.extras for extra in given.split(",") if extra]
    explanation, installs = plan(str(Path(__file__).parent.resolve()), extras)
    if arguments.editable:
        installs[-1].insert(0, "--editable")
    print(f"{explanation}. The server downloads its model when it first starts.", flush=True)
    for install in installs:
        print(shlex.join(["pip", "install", *install]), flush=True)
        if not arguments.dry_run and (status := subprocess.call([sys.executable, "-m", "pip", "install", *install])):
            return status
    return 0


if __name__ == "__main__":
    sys.exit(main())
