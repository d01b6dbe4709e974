"""`tiffin pretrain` against lightly-train's distillation, with the same student and teacher.

    python benchmarks/distillation.py DATASET OUT [--epochs 12] [--tuning-epochs 2]

lightly-train's learning rate is selected on a fifth of the training split. Tiffin keeps its defaults, with
a quarter of the time of lightly-train's final run, teacher included. The same linear probe scores both.
lightly-train is under the AGPL and is no dependency: install it first.
"""

import argparse
import os
import tempfile
import time
from dataclasses import replace
from pathlib import Path

os.environ["LIGHTLY_TRAIN_EVENTS_DISABLED"] = "1"
os.environ["LIGHTLY_DID_VERSION_CHECK"] = os.environ["NO_ALBUMENTATIONS_UPDATE"] = "1"

import lightly_train
import numpy as np
import timm
import torch
from torch import Tensor, nn

import tiffin
from tiffin.models.encoder import Encoder
from tiffin.photos.find import find_photos
from tiffin.photos.photo_set import PhotoSet
from tiffin.pretraining.teacher import DEFAULT_TEACHER

STUDENT, BATCH_SIZE = "resnet18.a1_in1k", 32
SIZE = 126  # lightly-train shows both networks the same view, so it is a multiple of the patch size.


class ClassTokenTeacher(nn.Module):
    """lightly-train's model interface for DINOv2. Its own timm wrapper would average the patches instead."""

    def __init__(self) -> None:
        super().__init__()
        self.model = timm.create_model(DEFAULT_TEACHER, pretrained=True, img_size=SIZE)

    def feature_dim(self) -> int:
        return self.model.num_features

    def forward_features(self, x: Tensor) -> dict[str, Tensor]:
        tokens, (patches,) = self.model.forward_intermediates(x, indices=1, norm=True)
        return {"features": patches, "cls_token": tokens[:, 0]}

    def forward_pool(self, x: dict[str, Tensor]) -> dict[str, Tensor]:
        return {"pooled_features": x["cls_token"][..., None, None]}

    def get_model(self) -> nn.Module:
        return self.model


def run_lightly_train(photos: PhotoSet, epochs: int, learning_rate: float) -> Encoder:
    student, train = timm.create_model(STUDENT, pretrained=True), photos.get_split_indices("train")
    with tempfile.TemporaryDirectory() as directory:
        lightly_train.pretrain(
            out=Path(directory, "run"),
            data=[str(photos.path(index)) for index in train],
            model=student,
            method_args={"teacher": ClassTokenTeacher()},
            epochs=epochs,
            batch_size=BATCH_SIZE,
            num_workers=torch.get_num_threads() - 1,
            optim_args={"lr": learning_rate},
            transform_args={"image_size": (SIZE, SIZE)},
        )
    student.reset_classifier(0)
    return Encoder(student.cpu(), "lightly-train", SIZE, pretrained=True, model_args={})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--epochs", type=int, default=12)
    parser.add_argument("--tuning-epochs", type=int, default=2)
    parser.add_argument("--learning-rates", type=float, nargs="+", default=[5e-4, 2.5e-3, 1.25e-2])
    arguments = parser.parse_args()
    dataset = find_photos(arguments.dataset)
    tuning = dataset.take(dataset.get_split_indices("train"))
    is_validation = np.random.default_rng(0).permutation(len(tuning)) % 5 == 0
    tuning = replace(tuning, splits=np.where(is_validation, "test", "train"))
    scores = {}
    for rate in arguments.learning_rates:
        scores[rate] = tiffin.evaluate(run_lightly_train(tuning, arguments.tuning_epochs, rate), tuning).top1
        print(f"Learning rate {rate:g}: validation top-1 {scores[rate]:.1f}", flush=True)

    start_time = time.monotonic()
    peer = run_lightly_train(dataset, arguments.epochs, max(scores, key=scores.get))
    peer_minutes = (time.monotonic() - start_time) / 60
    with tempfile.TemporaryDirectory() as os.environ["TIFFIN_CACHE"]:
        start_time = time.monotonic()
        run = tiffin.pretrain(
            dataset, backbone=STUDENT, size=SIZE, minutes=peer_minutes / 4, out=arguments.out
        )
        print(f"Minutes: Tiffin {(time.monotonic() - start_time) / 60:.1f}, lightly-train {peer_minutes:.1f}")
        result = tiffin.evaluate(run, dataset, against=peer, fractions="10,100")
    for score in result.scores:
        print(f"{score.encoder}, {score.fraction:g}% of labels: top-1 {score.top1}")
    print(result.verdict)


if __name__ == "__main__":
    main()
