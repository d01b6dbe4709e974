"""Stratified label subsets and cross-validation folds."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

FOLD_COUNT = 5
_TARGET_VALIDATION_COUNT = 2000
_MAX_VALIDATION_COUNT = 20_000


class Fold(NamedTuple):
    """The indices of the training and the validation photos."""

    train: NDArray[np.intp]
    validation: NDArray[np.intp]


def make_validation_fold(
    labels: NDArray[np.integer], train_indices: NDArray[np.intp], validation_indices: NDArray[np.intp]
) -> Fold:
    """Build a fold, dropping validation photos of classes without training photos and any beyond 20,000."""
    usable = validation_indices[np.isin(labels[validation_indices], labels[train_indices])]
    return Fold(train_indices, usable[:: 1 + len(usable) // _MAX_VALIDATION_COUNT])


def make_cross_validation_folds(
    labels: NDArray[np.integer], indices: NDArray[np.intp], groups: NDArray[np.integer] | None, seed: int
) -> list[Fold]:
    """Build up to five stratified folds, stopping once they validate on 2,000 photos.

    Args:
        labels: (N,) class indices of the whole dataset.
        indices: The photos to divide.
        groups: (N,) group numbers; a group stays in one fold.
        seed: The random seed.

    Returns:
        The folds that have validation photos. There are none if `indices` are too few.
    """
    fold_numbers = assign_folds(labels[indices], None if groups is None else groups[indices], seed)
    folds: list[Fold] = []
    for number in range(FOLD_COUNT):
        fold = make_validation_fold(labels, indices[fold_numbers != number], indices[fold_numbers == number])
        if (
            len(fold.validation)
            and sum(len(previous.validation) for previous in folds) < _TARGET_VALIDATION_COUNT
        ):
            folds.append(fold)
    return folds


def sample_label_fraction(labels: NDArray[np.integer], percent: float, seed: int) -> NDArray[np.intp]:
    """Return the indices of `percent` of each class, at least one. Subsets with one `seed` are nested."""
    quotas = np.maximum(1, np.floor(np.bincount(labels) * percent / 100 + 0.5))
    return np.flatnonzero(_sample_ranks(labels, np.random.default_rng(seed)) < quotas[labels])


def assign_folds(
    labels: NDArray[np.integer], groups: NDArray[np.integer] | None, seed: int
) -> NDArray[np.intp]:
    """Return each photo's fold from 0 to 4, stratified by `labels`. Photos in one group share a fold."""
    _, first_indices, group_indices = np.unique(
        np.arange(len(labels)) if groups is None else groups, return_index=True, return_inverse=True
    )
    tie_breakers = np.random.default_rng([seed, FOLD_COUNT]).random(len(first_indices))
    order = np.lexsort((tie_breakers, labels[first_indices]))
    return (np.argsort(order) % FOLD_COUNT)[group_indices]


def _sample_ranks(labels: NDArray[np.integer], generator: np.random.Generator) -> NDArray[np.intp]:
    """Return each photo's rank in a random permutation of its class."""
    order = np.lexsort((generator.random(len(labels)), labels))
    counts = np.bincount(labels)
    return np.argsort(order) - (np.cumsum(counts) - counts)[labels]
