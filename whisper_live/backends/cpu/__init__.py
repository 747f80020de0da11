"""The step loop on a CPU, over the graphs of ONNX Runtime or OpenVINO."""
