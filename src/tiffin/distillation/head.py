"""Fit the classification head and the rejector to pseudo-labels, and validate them on unseen photos."""

from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.special import softmax

from tiffin.evaluation.linear_probe import Probe, fit_probe
from tiffin.intervals import Interval, compute_wilson_interval
from tiffin.metrics.calibration import compute_calibration_error, fit_temperature
from tiffin.models.classifier import LinearHead
from tiffin.models.rejection import Rejector, fit_rejector
from tiffin.photos.folds import assign_folds, make_cross_validation_folds, make_validation_fold
from tiffin.photos.photo_set import NO_LABEL
from tiffin.teachers.pseudo_labels import LabelInference, PseudoLabels
from tiffin.teachers.teacher import Features

Indices = NDArray[np.intp]
MIN_VALIDATION_PHOTOS = 20
# A narrow range: a small holdout would often select an extreme penalty by chance.
_PENALTIES = (0.3, 0.1, 0.03, 0.01)


@dataclass(frozen=True, eq=False)
class HeadInputs:
    """One entry per photo.

    Attributes:
        inference: Infers pseudo-labels from the teacher's features.
        features: (N, D) features of the model's encoder.
        labels: The user's labels, or `NO_LABEL`.
        groups: Near-duplicates share a group, and stay on one side of every split.
        is_unseen: Whether the encoder was trained without the photo. It fits its training photos better than
            new ones, so only unseen photos can validate it.
    """

    inference: LabelInference
    features: Features
    labels: NDArray[np.int32]
    groups: Indices
    is_unseen: NDArray[np.bool_]


@dataclass(frozen=True, eq=False)
class FittedHead:
    """The head, and its validation results in percent.

    Attributes:
        agreement: How often it predicts the pseudo-label of an unseen photo. This is not accuracy.
        top1: Cross-validated accuracy on the unseen labelled photos; None if they are too few.
        calibration_error: The expected calibration error on the same photos, in points.
    """

    head: LinearHead
    rejector: Rejector
    pseudo_labels: PseudoLabels
    agreement: float | None
    top1: Interval | None
    calibration_error: float | None
    validation_count: int


def fit_head(inputs: HeadInputs, seed: int) -> FittedHead:
    """Validate by cross-validation, then fit on all photos and labels."""
    pseudo_labels = inputs.inference.infer_labels(inputs.labels)
    targets, indices = pseudo_labels.labels, np.flatnonzero(pseudo_labels.is_listed)
    class_count, is_unseen = pseudo_labels.probabilities.shape[1], inputs.is_unseen[indices]
    seen, unseen = indices[~is_unseen], indices[is_unseen]
    holdout = make_validation_fold(targets, seen, unseen)
    has_holdout = len(seen) >= len(unseen) and len(holdout.validation) >= MIN_VALIDATION_PHOTOS
    folds = [holdout] if has_holdout else make_cross_validation_folds(targets, indices, inputs.groups, seed)
    probe = fit_probe(inputs.features, targets, class_count, folds, indices, penalties=_PENALTIES)
    is_validated = has_holdout or (not len(seen) and len(unseen) >= MIN_VALIDATION_PHOTOS)

    validation = np.flatnonzero(inputs.is_unseen & (inputs.labels != NO_LABEL))
    temperature, top1, calibration_error = 1.0, None, None
    if len(validation) >= MIN_VALIDATION_PHOTOS:
        logits, fold_indices = _cross_validate(inputs, validation, probe, seed)
        labels = inputs.labels[validation]
        temperature, calibrated = _calibrate_logits(logits, labels, fold_indices)
        is_correct = logits.argmax(1) == labels
        top1 = compute_wilson_interval(is_correct)
        calibration_error = compute_calibration_error(softmax(calibrated, 1).max(1), is_correct)

    rejector_indices = seen if has_holdout else indices
    rejector = fit_rejector(
        inputs.features[rejector_indices],
        targets[rejector_indices],
        held_out_features=inputs.features[holdout.validation] if has_holdout else None,
        groups=inputs.groups[rejector_indices],
        seed=seed,
    )
    head = LinearHead(
        torch.from_numpy(probe.weight / temperature), torch.from_numpy(probe.bias / temperature)
    )
    agreement = probe.validation_top1 if is_validated else None
    return FittedHead(head, rejector, pseudo_labels, agreement, top1, calibration_error, len(validation))


def _cross_validate(
    inputs: HeadInputs, validation: Indices, probe: Probe, seed: int
) -> tuple[Features, Indices]:
    """Return out-of-fold logits and fold indices. A fold's labels influence no pseudo-label of its fit."""
    fold_indices = assign_folds(inputs.labels[validation], inputs.groups[validation], seed)
    logits = np.zeros((len(validation), len(probe.bias)), np.float32)
    for fold_index in np.unique(fold_indices):
        held_out = validation[fold_indices == fold_index]
        is_held_out = np.isin(inputs.groups, inputs.groups[held_out])
        pseudo_labels = inputs.inference.infer_labels(np.where(is_held_out, NO_LABEL, inputs.labels))
        if len(indices := np.flatnonzero(pseudo_labels.is_listed & ~is_held_out)):
            fold_probe = fit_probe(
                inputs.features, pseudo_labels.labels, len(probe.bias), [], indices, penalties=[probe.penalty]
            )
            logits[fold_indices == fold_index] = fold_probe.compute_logits(inputs.features[held_out])
    return logits, fold_indices


def _calibrate_logits(
    logits: Features, labels: NDArray[np.int32], fold_indices: Indices
) -> tuple[float, Features]:
    """Return the temperature of all `logits`, and each fold's logits scaled by that of the other folds."""

    def fit_shrunk_temperature(is_used: NDArray[np.bool_]) -> float:
        # The head is already calibrated to pseudo-labels, which a few labels should not override entirely.
        weight = is_used.sum() / (is_used.sum() + MIN_VALIDATION_PHOTOS)
        return float(fit_temperature(logits[is_used], labels[is_used])[0] ** weight) if weight else 1.0

    calibrated = logits.copy()
    for fold_index in np.unique(fold_indices):
        calibrated[fold_indices == fold_index] /= fit_shrunk_temperature(fold_indices != fold_index)
    return fit_shrunk_temperature(np.ones(len(labels), bool)), calibrated
