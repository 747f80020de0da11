"""The one place where ONNX Runtime is imported."""

import os
from typing import Any


def import_onnxruntime() -> Any:
    """The `onnxruntime` module, with its telemetry off: by default it reports to its maker from the moment it loads."""
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    return onnxruntime
