"""A labelled dataset, cached and split so that no evaluated network has trained on a test photo."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tiffin.errors import TiffinError
from tiffin.models.encoder import Encoder
from tiffin.photos.cache import CachedPhotos, cache_photos
from tiffin.photos.duplicates import merge_training_records
from tiffin.photos.photo_set import PhotoSet
from tiffin.photos.splits import Indices, Split, check_split_classes, split_photos
from tiffin.progress import logger
from tiffin.training.manifest import DatasetManifest

_MIN_UNSEEN_PHOTOS = 30
_MIN_CLASS_COVERAGE = 0.8
_MAX_LISTED_NAMES = 5


@dataclass(frozen=True, eq=False)
class Dataset:
    """Cached photos and their split.

    Attributes:
        cached: All readable photos.
        split: Indices into `cached`. `split.val` is the dataset's own validation split, or empty.
        classes: The model's classes.
        labels: (N,) indices into `classes`; -1 for a photo of another class, and zeros for segmentation.
        notes: What was excluded or guessed, for the report.
        manifest: Pins subsets, so that a resumed run trains and tests on the same photos.
    """

    cached: CachedPhotos
    split: Split
    classes: tuple[str, ...]
    labels: NDArray[np.int32]
    notes: tuple[str, ...]
    manifest: DatasetManifest | None = None

    @property
    def photos(self) -> PhotoSet:
        return self.cached.photos

    def pin_subset(self, name: str, indices: Indices) -> Indices:
        """Return the subset that an interrupted run stored under `name`, or else store `indices`."""
        return self.manifest.pin_subset(name, indices).indices if self.manifest else indices

    def to_json(self) -> dict[str, Any]:
        return {
            "layout": self.photos.layout,
            "split": "drawn" if self.split.is_sampled else "published",
            "train_photos": len(self.split.train),
            "validation_photos": len(self.split.val),
            "test_photos": len(self.split.test),
            "copies_left_out": self.split.excluded_duplicate_count,
            "seen_left_out": self.split.excluded_seen_count,
            "notes": self.notes,
            "skipped": [{"file": skipped.file, "reason": skipped.reason} for skipped in self.photos.skipped],
        }


def read_dataset(
    photos: PhotoSet, short_side: int, encoders: Iterable[Encoder], seed: int, keep_duplicates: bool
) -> Dataset:
    """Cache `photos` at `short_side` pixels and split them. See `split_dataset`."""
    check_split_classes(photos)
    return split_dataset(cache_photos(photos, short_side), encoders, seed, keep_duplicates)


def split_dataset(
    cached: CachedPhotos,
    encoders: Iterable[Encoder],
    seed: int,
    keep_duplicates: bool,
    manifest: DatasetManifest | None = None,
) -> Dataset:
    """Use the published split, or sample one.

    Args:
        cached: The photos, with labels or masks.
        encoders: Photos that any of these trained on are excluded from the test split.
        seed: Seeds a sampled split.
        keep_duplicates: Whether near-duplicates of test photos stay in a published training split.
        manifest: The manifest of `cached`, if the run can be resumed.

    Raises:
        TiffinError: If too few photos remain to train or to test on.
    """
    photos = cached.photos
    split = split_photos(
        photos,
        cached.fingerprints,
        seed=seed,
        trained_on=merge_training_records(*(encoder.trained_on for encoder in encoders)),
        keep_duplicates=keep_duplicates,
        val_fraction=0,
    )
    labels = np.zeros(len(photos), np.int32) if photos.labels is None else photos.labels
    dataset = Dataset(cached, split, photos.classes, labels, photos.notes, manifest)
    split = replace(
        split,
        train=dataset.pin_subset("train", split.train),
        val=dataset.pin_subset("val", split.val),
        test=dataset.pin_subset("test", split.test),
    )
    published_test = photos.get_split_indices("test")
    check_unseen_photos(
        split, labels, labels if split.is_sampled or not len(published_test) else labels[published_test]
    )
    dataset = _drop_untrained_classes(replace(dataset, split=split))
    if not len(dataset.split.test) or not len(split.train):
        raise TiffinError(f"{photos.root} has too few distinct photos to train and test on; add more.")
    if split.is_sampled:
        note = f"The dataset has no test split, so one was sampled with seed {seed}."
        logger.info(note)
        dataset = replace(dataset, notes=(*dataset.notes, note))
    return log_exclusions(dataset)


def log_exclusions(dataset: Dataset) -> Dataset:
    """Log and note the photos that the split excluded to prevent leakage."""
    if count := dataset.split.excluded_duplicate_count:
        dataset = add_warning(dataset, f"Near-duplicates of test photos excluded from training: {count:,}.")
    if count := dataset.split.excluded_seen_count:
        dataset = add_warning(
            dataset, f"Photos excluded from the test because a network trained on them: {count:,}."
        )
    return dataset


def add_warning(dataset: Dataset, message: str) -> Dataset:
    """Log `message`, and return `dataset` with it among its notes."""
    logger.warning(message)
    return replace(dataset, notes=(*dataset.notes, message))


def format_names(names: Iterable[str]) -> str:
    """Join the first few `names`, with the number of the others."""
    names = list(names)
    remainder = f" and {len(names) - _MAX_LISTED_NAMES:,} more" if len(names) > _MAX_LISTED_NAMES else ""
    return ", ".join(names[:_MAX_LISTED_NAMES]) + remainder


def check_unseen_photos(
    split: Split, labels: NDArray[np.integer], expected_labels: NDArray[np.integer]
) -> None:
    """Raise TiffinError if the leak check left too few test photos, or too few of `expected_labels`."""
    test_count = len(split.test)
    if split.excluded_seen_count > test_count / 10:
        class_coverage = len(np.unique(labels[split.test])) / len(np.unique(expected_labels))
        if test_count < _MIN_UNSEEN_PHOTOS or class_coverage < _MIN_CLASS_COVERAGE:
            raise TiffinError(
                f"An evaluated network trained on {split.excluded_seen_count:,} of the photos "
                "that could test it, "
                f"and the remaining {test_count:,} are too few, or of too few classes, for a valid score; "
                "add labelled photos that it hasn't seen, or train it without the test photos."
            )


def _drop_untrained_classes(dataset: Dataset) -> Dataset:
    """Remove the classes that have photos but no training photos, which no classifier could predict."""
    labels, split = dataset.labels, dataset.split
    untrained = np.setdiff1d(labels, labels[split.train])
    if not len(untrained) or not len(split.train):
        return dataset
    names = format_names(dataset.classes[label] for label in untrained)
    is_kept = ~np.isin(np.arange(len(dataset.classes)), untrained)
    if len(np.unique(labels[split.train])) < 2:
        raise TiffinError(
            f"Only one class in {dataset.photos.root} has training photos that are readable and distinct "
            f"from its test photos; add photos of {names}."
        )
    labels = np.where(is_kept, np.cumsum(is_kept) - 1, -1).astype(np.int32)[labels]
    split = replace(split, val=split.val[labels[split.val] >= 0], test=split.test[labels[split.test] >= 0])
    classes = tuple(dataset.classes[label] for label in np.flatnonzero(is_kept))
    return add_warning(
        replace(dataset, split=split, classes=classes, labels=labels),
        f"Classes excluded from the model and the test because no training photo remains: {names}.",
    )
