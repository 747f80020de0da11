"""GPU memory of many ids on one TensorRT engine, beside as many separate loads. Use a GPU that runs nothing else.

The engine is a convolutional network for 224 x 224 images, with random weights.

    python benchmarks/tensorrt_sharing.py
"""

import argparse
import json
import shutil
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import torch
from torch.nn import functional

from whisper_live.backends.graphs.builder import Graph
from whisper_live.backends.tensorrt import TensorRTModelRepository
from whisper_live.backends.tensorrt.build import build_engine
from whisper_live.backends.tensorrt.export import Range

LAYERS = [(3, 64, 2), (64, 128, 2), (128, 256, 2), (256, 512, 2), (512, 1024, 2), (1024, 1024, 1), (1024, 1024, 1)]
"""Inputs, outputs and stride: 25 million weights, as ResNet-50 has."""


def build(folder):
    graph, random = Graph(folder / "vision.onnx"), np.random.default_rng(0)
    x, kernels = graph.input("images", np.float16, ["batch", 3, 224, 224]), []
    for inputs, outputs, stride in LAYERS:
        kernels.append(random.normal(0, (2 / 9 / inputs) ** 0.5, (outputs, inputs, 3, 3)).astype(np.float16))
        x = graph.op("Relu", graph.op("Conv", x, kernels[-1], pads=[1] * 4, strides=[stride] * 2))
    graph.output(x, "features", np.float16, ["batch", 1024, 7, 7])
    graph.save()
    build_engine(folder / "vision.onnx", folder / "vision.engine", {"batch": Range(1, 1, 8)})
    shutil.copyfile(folder / "vision.engine", folder / "copy.engine")
    return [torch.from_numpy(kernel).float() for kernel in kernels]


def reference(images, kernels):
    x = images.float()
    for kernel, (_, _, stride) in zip(kernels, LAYERS, strict=True):
        x = functional.conv2d(x, kernel, padding=1, stride=stride).relu()
    return x


def used_mb():
    torch.cuda.synchronize()
    free, total = torch.cuda.mem_get_info()
    return round((total - free) / 1e6)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ids", type=int, default=100)
    count = parser.parse_args().ids
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        kernels = build(folder)
        images = torch.randn(10, 1, 3, 224, 224).half()
        expected = [reference(image, kernels) for image in images]
        images = [image.cuda() for image in images]

        def error(repository, model_id, number):
            found = repository.infer(model_id, {"images": images[number]}, timeout=60)["features"].cpu()
            return float((found - expected[number]).norm() / expected[number].norm())

        def loaded_alone(_):
            repository = TensorRTModelRepository(default_num_contexts=1, cache_path=folder)
            repository.load_model("alone", folder / "vision.engine")
            error(repository, "alone", 0)
            return repository

        cold = used_mb()
        loaded_alone(0).unload_model("alone")  # The libraries' own memory belongs to neither side.
        before = used_mb()
        report = {"gpu": torch.cuda.get_device_name(), "libraries_mb": before - cold}

        shared = TensorRTModelRepository(cache_path=folder)
        for at in range(count):
            shared.load_model(f"camera {at}", folder / ("copy.engine" if at % 2 else "vision.engine"))

        def work(number):
            return [error(shared, f"camera {(number + at) % count}", number) for at in range(100)]

        with ThreadPoolExecutor(10) as threads:
            errors = np.array(list(threads.map(work, range(10))))
        report |= {"calls": errors.size, "worst_relative_error": errors.max(), "shared_mb": used_mb() - before}
        report |= shared.get_stats()
        for at in range(count):
            shared.unload_model(f"camera {at}")
        report["left_after_unloading_mb"] = used_mb() - before
        print(json.dumps(report), flush=True)

        with ThreadPoolExecutor(8) as threads:
            separate = list(threads.map(loaded_alone, range(count)))
        separate_mb = used_mb() - before
        for repository in separate:
            repository.unload_model("alone")
        ratio = round(separate_mb / report["shared_mb"], 1)
        print(json.dumps({"separate_mb": separate_mb, "ratio": ratio, "left_after_unloading_mb": used_mb() - before}))


if __name__ == "__main__":
    main()
