"""Training, validation and test splits that share no photo, near-duplicate or group."""

from dataclasses import dataclass
from difflib import get_close_matches

import numpy as np
from numpy.typing import NDArray

from tiffin.errors import TiffinError
from tiffin.photos.duplicates import (
    Fingerprints,
    find_connected_components,
    find_duplicates,
    group_duplicates,
)
from tiffin.photos.photo_set import SPLITS, PhotoSet

TEST_FRACTION, VALIDATION_FRACTION = 0.25, 0.15
_MAX_LISTED_CLASSES = 10
Indices = NDArray[np.intp]


@dataclass(frozen=True, eq=False)
class Split:
    """Sorted indices into a `PhotoSet`. Any split may be empty: the caller decides what is too few.

    Attributes:
        train: The training photos.
        val: The validation photos.
        test: The test photos.
        groups: Each photo's split group, from `get_split_groups`.
        is_sampled: Whether the test split was sampled, as opposed to published with the dataset.
        excluded_duplicate_count: The number of other photos dropped as near-duplicates of test photos.
        excluded_seen_count: Photos excluded from the test split because an encoder trained on them.
    """

    train: Indices
    val: Indices
    test: Indices
    groups: Indices
    is_sampled: bool
    excluded_duplicate_count: int
    excluded_seen_count: int


def check_split_classes(photos: PhotoSet) -> None:
    """Reject a published split that has validation or test classes without any training photo.

    Raises:
        TiffinError: Naming each such class and the most similar training class.
    """
    if photos.labels is None or photos.splits is None:
        return
    training_labels = np.unique(photos.labels[photos.is_labelled & (photos.splits == "train")])
    missing_labels = np.setdiff1d(photos.labels[photos.is_labelled], training_labels)
    if not len(training_labels) or not len(missing_labels):
        return
    training_classes = [photos.classes[label] for label in training_labels]
    descriptions = []
    for label in missing_labels[:_MAX_LISTED_CLASSES]:
        similar = get_close_matches(photos.classes[label], training_classes, n=1, cutoff=0.5)
        descriptions.append(repr(photos.classes[label]) + "".join(f" (is it {name!r}?)" for name in similar))
    descriptions += ["…"] * (len(missing_labels) > _MAX_LISTED_CLASSES)
    raise TiffinError(
        f"{photos.root} has validation or test classes without training photos: {', '.join(descriptions)}; "
        "spell each class the same in every split, or add training photos."
    )


def split_photos(
    photos: PhotoSet,
    fingerprints: Fingerprints,
    *,
    seed: int = 0,
    trained_on: Fingerprints | None = None,
    keep_duplicates: bool = False,
    val_fraction: float = VALIDATION_FRACTION,
    test_fraction: float = TEST_FRACTION,
) -> Split:
    """Use the dataset's published splits, and sample those that it lacks, stratified by class.

    A dataset with validation photos and no test photos, such as ImageNet, is tested on the former.

    Args:
        photos: The dataset.
        fingerprints: One row per photo.
        seed: The random seed.
        trained_on: The fingerprints or training record of photos that must not be in the test split.
        keep_duplicates: Whether near-duplicates of published test photos stay in the training split.
        val_fraction: The fraction of the training photos to sample for validation.
        test_fraction: The fraction of all photos to sample for testing.
    """
    duplicate_groups = group_duplicates(fingerprints)
    groups = get_split_groups(photos, duplicate_groups)
    labels = np.zeros(len(photos), np.int32) if photos.labels is None else photos.labels
    is_seen = np.zeros(len(photos), bool) if trained_on is None else find_duplicates(fingerprints, trained_on)
    train, val, test = (np.isin(np.arange(len(photos)), photos.get_split_indices(split)) for split in SPLITS)
    if not test.any():
        val, test = test, val
    is_sampled = not (train.any() and test.any())
    is_leak = np.zeros(len(photos), bool)
    if is_sampled:
        test = sample_holdout(labels, groups, test_fraction, seed, is_excluded=is_seen)
        train, val = ~test, np.zeros_like(test)
    elif not keep_duplicates:
        is_leak = ~test & np.isin(duplicate_groups, duplicate_groups[test])
        # A validation photo with a near-duplicate in training would bias model selection.
        train = (train | (val & np.isin(duplicate_groups, duplicate_groups[train]))) & ~is_leak
        val &= ~train & ~is_leak
    if not val.any():
        val[train] = sample_holdout(labels[train], groups[train], val_fraction, seed + 1)
    return Split(
        train=np.flatnonzero(train & ~val),
        val=np.flatnonzero(val),
        test=np.flatnonzero(test & ~is_seen),
        groups=groups,
        is_sampled=is_sampled,
        excluded_duplicate_count=int(is_leak.sum()),
        excluded_seen_count=int((is_seen & (test | is_sampled)).sum()),
    )


def get_split_groups(photos: PhotoSet, duplicate_groups: Indices) -> Indices:
    """Merge near-duplicate groups with `photos.groups`. Each result group belongs on one side of a split."""
    if photos.groups is None:
        return duplicate_groups
    groups = len(photos) + np.unique(photos.groups, return_inverse=True)[1]
    return find_connected_components(2 * len(photos), np.column_stack([duplicate_groups, groups]))[
        duplicate_groups
    ]


def sample_holdout(
    labels: NDArray[np.int32],
    groups: Indices,
    fraction: float,
    seed: int,
    is_excluded: NDArray[np.bool_] | None = None,
) -> NDArray[np.bool_]:
    """Sample about `fraction` of each class, in whole groups.

    Args:
        labels: (N,) non-negative class indices.
        groups: (N,) group numbers.
        fraction: The target fraction of each class.
        seed: The random seed.
        is_excluded: (N,) photos whose groups must not be sampled.

    Returns:
        (N,) whether each photo is held out.
    """
    if fraction <= 0 or not len(labels):
        return np.zeros(len(labels), bool)
    groups = np.unique(groups, return_inverse=True)[1]
    # Renumbering the groups in a random order lets the loop below read memory sequentially.
    groups = np.argsort(np.random.default_rng(seed).permutation(groups.max() + 1))[groups]
    class_sizes = np.bincount(labels)
    pairs, counts = np.unique(groups * len(class_sizes) + labels, return_counts=True)
    starts = np.searchsorted(pairs // len(class_sizes), np.arange(groups.max() + 2)).tolist()
    label_counts = list(zip((pairs % len(class_sizes)).tolist(), counts.tolist(), strict=True))
    candidates = np.arange(len(starts) - 1)
    if is_excluded is not None:
        candidates = candidates[~np.isin(candidates, groups[is_excluded])]

    quotas, remaining = np.maximum(1, (fraction * class_sizes).round()).tolist(), class_sizes.tolist()
    is_held_out = np.zeros(len(starts) - 1, bool)
    for group in candidates.tolist():
        content = label_counts[starts[group] : starts[group + 1]]
        reduces_squared_error = sum(count * (2 * quotas[label] - count) for label, count in content) > 0
        # Each class keeps a training photo, unless it is a minor part of a group such as one person's.
        preserves_classes = (
            sum(-count if count == remaining[label] else count for label, count in content) > 0
        )
        if reduces_squared_error and preserves_classes:
            is_held_out[group] = True
            for label, count in content:
                quotas[label] -= count
                remaining[label] -= count
    if not is_held_out.any() and len(is_held_out) > 1:
        # Every group exceeds the quota, so hold out the smallest.
        large_groups = candidates[np.bincount(groups)[candidates] > 1]
        is_held_out[large_groups[np.argsort(np.bincount(groups)[large_groups], kind="stable")[:1]]] = True
    return is_held_out[groups]
