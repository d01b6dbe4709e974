"""Top-1 of `train` on a dataset's test split, from class names alone and with five labels per class.

python benchmarks/train_accuracy.py DATASET OUT [--steps N] [--non-food PHOTOS] [--unknown PHOTOS]
"""

import argparse
import time
from dataclasses import replace
from pathlib import Path

import numpy as np

import tiffin
from tiffin.metrics.classification import compute_auroc
from tiffin.photos.find import find_photos

LABELS_PER_CLASS = 5


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset")
    parser.add_argument("out", type=Path)
    parser.add_argument("--steps", type=int, help="By default, train for 20 minutes.")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--non-food", help="Photos that the model should reject.")
    parser.add_argument("--unknown", help="Photos of other dishes.")
    arguments = parser.parse_args()
    dataset = find_photos(arguments.dataset)
    labelled = dataset.take(dataset.get_split_indices("train"))
    unlabelled = replace(labelled, labels=None, classes=(), splits=None)
    for seed in arguments.seeds:
        order = np.random.default_rng(seed).permutation(len(labelled))
        indices = [
            order[labelled.labels[order] == label][:LABELS_PER_CLASS] for label in range(len(dataset.classes))
        ]
        options = {
            "classes": dataset.classes,
            "steps": arguments.steps,
            "seed": seed,
            "out": arguments.out / str(seed),
        }
        # The second call keeps the student, which uses no labels, and refits its head.
        for name, labels in (("names only", None), ("five labels", labelled.take(np.concatenate(indices)))):
            start_time = time.process_time()
            result = tiffin.train(unlabelled, labels=labels, **options)
            minutes = (time.process_time() - start_time) / 60
            evaluation = tiffin.evaluate(result, dataset, protocol="model")
            score = evaluation.scores[0]
            print(
                f"Seed {seed}, {name}: top-1 {score.top1}, calibration error {score.calibration_error:.1f}, "
                f"{100 - evaluation.rejected:.1f}% accepted, {minutes:.2f} core-minutes. {result.verdict}",
                flush=True,
            )
            if arguments.non_food and labels is None:
                predictions = tiffin.predict(result, arguments.non_food).predictions
                print(f"  Non-food rejected: {np.mean([item.rejected for item in predictions]):.1%}")
            if arguments.unknown and labels is None:
                unknown = [item.values[0] for item in tiffin.predict(result, arguments.unknown).predictions]
                print(f"  AUROC: {compute_auroc(score.predictions.confidence, np.array(unknown)):.3f}")


if __name__ == "__main__":
    main()
