"""The report of `tiffin train`."""

import os
import shlex
from contextlib import suppress
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from tiffin.distillation.classifier import FittedClassifier
from tiffin.distillation.result import TrainResult
from tiffin.options.train import TrainOptions
from tiffin.photos.decode import UnreadableError
from tiffin.reports.page import encode_image_uri, write_report

_PHOTOS_PER_END, _MAX_GALLERY_CLASSES, _MAX_UNLISTED_PHOTOS, _THUMBNAIL_SIZE = 3, 60, 12, 112
_LABELS_PER_CLASS = 5


def write_train_report(
    directory: Path, result: TrainResult, fitted: FittedClassifier, options: TrainOptions
) -> None:
    """Write `report.html`: the verdict, the next command, and each class's most and least certain photos."""
    photos, pseudo_labels = fitted.photos, fitted.head.pseudo_labels

    def build_gallery(indices: NDArray[np.intp]) -> list[tuple[str, str]]:
        thumbnails = []
        for index in indices.tolist():
            certainty = "labelled" if photos.is_labelled[index] else f"{fitted.confidences[index]:.0%}"
            with suppress(UnreadableError):  # A photo deleted since training must not fail the run.
                uri = encode_image_uri(photos.decode(index, _THUMBNAIL_SIZE))
                thumbnails.append((uri, f"{certainty}: {photos.path(index).name}"))
        return thumbnails

    by_confidence = np.argsort(-fitted.confidences, kind="stable")
    labels = np.where(pseudo_labels.is_listed, pseudo_labels.labels, -1)[by_confidence]
    sections = []
    # Classes with a problem come first, since a long menu is cut off.
    for label in sorted(range(len(result.classes)), key=lambda label: not result.classes[label].problem)[
        :_MAX_GALLERY_CLASSES
    ]:
        indices = by_confidence[labels == label]
        ends = np.concatenate([indices[:_PHOTOS_PER_END], indices[_PHOTOS_PER_END:][-_PHOTOS_PER_END:]])
        sections.append((result.classes[label], build_gallery(ends)))
    write_report(
        directory,
        "train.html",
        result=result,
        commands=_build_next_commands(result, options),
        sections=sections,
        unlisted=build_gallery(by_confidence[labels < 0][:_MAX_UNLISTED_PHOTOS]),
        skipped=photos.skipped,
    )


def _build_next_commands(result: TrainResult, options: TrainOptions) -> dict[str, str]:
    photos, classes = (
        os.fspath(source) if isinstance(source, str | os.PathLike) else placeholder
        for source, placeholder in ((options.photos, "PHOTOS"), (options.classes, "NAMES"))
    )
    model, commands = str(result.out), {}
    if result.classes_needing_examples or result.top1 is None:
        count = max(30, min(200, _LABELS_PER_CLASS * len(result.classes)))
        arguments = ["select", photos, "--count", str(count), "--model", model]
        purpose = "Label the most informative photos, then run tiffin train again with --labels"
        commands[purpose] = arguments + ["--classes", classes] * (options.classes is not None)
    commands["Export the model for an app"] = ["export", model, "--precision", "int8", "--photos", photos]
    commands["Score it on labelled photos that it has not seen"] = ["evaluate", model, "DATASET"]
    return {purpose: shlex.join(["tiffin", *arguments]) for purpose, arguments in commands.items()}
