"""The step loop's runner for CPUs, which executes ONNX graphs in ONNX Runtime or OpenVINO."""
