"""Each export variant's size, accuracy and speed on one core, beside `predict`'s, at batch sizes 1 and 64.

    python benchmarks/export.py MODEL DATASET [--formats onnx litert] [--precisions fp32 int8]

Times are per photo, on inputs that are already resized. A LiteRT file takes a batch one photo at a time.
"""

import argparse
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from harness import measure_seconds

import tiffin
from tiffin.evaluation.predictions import read_model_input
from tiffin.models.export.backend import load_backend
from tiffin.outputs import RESULT_FILE, read_json
from tiffin.photos.find import find_photos
from tiffin.photos.transforms import Pixels


def format_latencies(run: Callable[[Pixels], object], images: Pixels) -> str:
    single, batched = (
        measure_seconds(lambda: run(images[:1]), 20),
        measure_seconds(lambda: run(images), 3) / len(images),
    )
    return f"{single * 1000:.2f} ms at batch size 1, {batched * 1000:.2f} ms at {len(images)}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("dataset", type=Path)
    parser.add_argument("--formats", nargs="+", default=["onnx"])
    parser.add_argument("--precisions", nargs="+", default=["fp32", "int8"])
    arguments = parser.parse_args()
    model, photos = tiffin.load_model(arguments.model), find_photos(arguments.dataset)
    views = np.stack([read_model_input(model, photos, index % len(photos)) for index in range(64)])
    for format_name in arguments.formats:
        for precision in arguments.precisions:
            with tempfile.TemporaryDirectory() as directory:
                result = tiffin.export(
                    model, format=format_name, precision=precision, photos=photos, out=directory
                )
                run = load_backend(format_name).load_runner(result.path.read_bytes())
                integer_count = read_json(Path(directory, RESULT_FILE))["integer_layers"]
            print(f"{format_name} {precision}: {result.megabytes:.2f} MB, {format_latencies(run, views)}")
            print(f"  {integer_count} integer layers. {result.summary}", flush=True)
    torch.set_num_threads(1)
    print(f"predict: {format_latencies(lambda images: tiffin.predict(model, images, device='cpu'), views)}")


if __name__ == "__main__":
    main()
