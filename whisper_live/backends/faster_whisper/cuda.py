"""Finding cuBLAS for CTranslate2, which would otherwise look for it only during its first call."""

import ctypes
import os
import sys
from pathlib import Path

from whisper_live.errors import ModelError


def load_cuda_libraries() -> None:
    """Load cuBLAS now, from pip's folders if it is there, so that no LD_LIBRARY_PATH is needed."""
    windows = sys.platform == "win32"
    names = ("cublasLt64_12.dll", "cublas64_12.dll") if windows else ("libcublasLt.so.12", "libcublas.so.12")
    folders = [Path(site, "nvidia", "cublas", "bin" if windows else "lib") for site in sys.path]
    for name in names:
        from_pip = next((folder / name for folder in folders if (folder / name).is_file()), name)
        try:
            ctypes.CDLL(os.fspath(from_pip), ctypes.RTLD_GLOBAL)
        except OSError as error:
            raise ModelError(
                f"faster_whisper needs {name} to use the GPU ({error}). "
                "Run pip install '.[cuda]' in the source folder, or start with --device cpu"
            ) from error
