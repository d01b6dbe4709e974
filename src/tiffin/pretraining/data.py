"""Discover a run's photos, and split them between training and the feature monitor."""

import hashlib
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from tiffin.errors import TiffinError
from tiffin.options.pretrain import PretrainOptions
from tiffin.photos.cache import CachedPhotos, cache_photos
from tiffin.photos.find import find_photos
from tiffin.photos.photo_set import PhotoSet
from tiffin.photos.splits import TEST_FRACTION, sample_holdout
from tiffin.training.identity import compute_input_identity
from tiffin.training.manifest import DatasetManifest

MIN_PHOTO_COUNT = 8
MAX_MONITOR_PHOTOS = 2500
_MAX_UNLABELLED_MONITOR_PHOTOS = 256
_MONITOR_PHOTOS_PER_CLASS = 25

Indices = NDArray[np.intp]


@dataclass(frozen=True)
class InputPhotos:
    """The training split of PHOTOS, and the part of `--labels` that the monitor may use."""

    photos: PhotoSet
    labelled: PhotoSet | None = None


@dataclass(frozen=True)
class MonitorSet:
    """The photos that the monitor embeds.

    Attributes:
        photos: The members that still exist.
        labels: The label of every member, missing ones included, so that a resumed run draws the same
            sample. -1 is unlabelled.
        is_present: One flag per member.
    """

    photos: CachedPhotos
    labels: NDArray[np.int32]
    is_present: NDArray[np.bool_]

    @staticmethod
    def from_photos(cached: CachedPhotos) -> "MonitorSet":
        labels = cached.photos.labels
        labels = np.full(len(cached), -1, np.int32) if labels is None else labels
        return MonitorSet(cached, labels, np.ones(len(cached), bool))

    def sample_subset(self, max_count: int, seed: int) -> "MonitorSet":
        indices = sample_monitor_indices(self.labels, max_count, seed)
        is_present = self.is_present[indices]
        photo_indices = (np.cumsum(self.is_present) - 1)[indices[is_present]]
        return MonitorSet(self.photos.take(photo_indices), self.labels[indices], is_present)


def find_training_photos(options: PretrainOptions) -> InputPhotos:
    """Find the photos of a run, labelled or not. No test photo is included."""
    found = find_photos(options.photos, encoding=options.encoding, include_unlabelled=True)
    photos = found.take(found.get_split_indices("train"))
    check_photo_count(photos)
    if options.labels is None:
        return InputPhotos(photos)
    return InputPhotos(
        photos, _exclude_test_photos(find_photos(options.labels, encoding=options.encoding), options.seed)
    )


def _exclude_test_photos(labelled: PhotoSet, seed: int) -> PhotoSet:
    """The monitor may select the weights, so the test split, or else a holdout, must stay unseen."""
    train = labelled.take(labelled.get_split_indices("train"))
    if train.labels is None or not has_two_classes(train.labels):
        raise TiffinError(
            f"--labels needs labelled training photos of at least two classes, which {labelled.root} lacks."
        )
    if labelled.splits is not None:
        return train
    groups = np.arange(len(train)) if train.groups is None else train.groups.astype(np.intp)
    return train.take(~sample_holdout(train.labels, groups, TEST_FRACTION, seed))


def check_photo_count(photos: PhotoSet) -> None:
    """Raise TiffinError if there are fewer than `MIN_PHOTO_COUNT` photos."""
    if len(photos) < MIN_PHOTO_COUNT:
        raise TiffinError(
            f"Too few photos: {photos.root} has {len(photos)} to train on, and pre-training needs at least "
            f"{MIN_PHOTO_COUNT} (thousands, to be useful)."
        )


def split_training_photos(
    manifest: DatasetManifest, labelled: PhotoSet | None, *, needs_holdout: bool, seed: int
) -> tuple[Indices, MonitorSet]:
    """Choose the training photos and the monitor's candidates.

    Args:
        manifest: The run's photos. The split depends only on the initial ones, so it survives a resume.
        labelled: The photos of `--labels`, which replace the run's own as the monitor's.
        needs_holdout: Whether the method can memorize a target per photo. kNN accuracy on its training
            photos would be biased upward, so up to a tenth of the photos is held out.
        seed: Seeds the samples.

    Returns:
        Indices into the manifest's initial photos, and the monitor's candidates.
    """
    indices = np.arange(len(manifest.is_present))
    if labelled is not None:
        assert labelled.labels is not None
        sample = labelled.take(sample_monitor_indices(labelled.labels, MAX_MONITOR_PHOTOS, seed))
        return indices, MonitorSet.from_photos(cache_photos(sample, manifest.photos.short_side))
    has_labels = manifest.photos.photos.labels is not None
    labels = manifest.initial_labels if has_labels else np.full(len(indices), -1, np.int32)
    if not (needs_holdout and has_two_classes(labels)):
        return indices, MonitorSet(manifest.photos, labels, manifest.is_present)
    # Half of the labelled photos at most, since the supervised method trains on the others.
    holdout_count = min(MAX_MONITOR_PHOTOS, len(indices) // 10, int((labels >= 0).sum()) // 2)
    holdout = sample_monitor_indices(labels, max(2, holdout_count), seed)
    subset = manifest.resolve_subset(holdout)
    monitor_set = MonitorSet(manifest.photos.take(subset.indices), labels[holdout], subset.is_present)
    return np.delete(indices, holdout), monitor_set


def sample_monitor_indices(labels: NDArray[np.int32], max_count: int, seed: int) -> Indices:
    """Sample labelled photos, from few enough classes that each has neighbors; without labels, any photos."""
    rng = np.random.default_rng([seed, 3])
    indices = rng.permutation(len(labels))
    if (labels < 0).all() or ((labels < 0).any() and not has_two_classes(labels)):
        return np.sort(indices[: min(max_count, _MAX_UNLABELLED_MONITOR_PHOTOS)])
    class_count = max(2, max_count // _MONITOR_PHOTOS_PER_CLASS)
    classes = rng.permutation(np.unique(labels[labels >= 0]))[:class_count]
    return np.sort(indices[np.isin(labels[indices], classes)][:max_count])


def has_two_classes(labels: NDArray[np.int32]) -> bool:
    return len(np.unique(labels[labels >= 0])) >= 2


def compute_ordered_digest(photos: PhotoSet) -> str:
    """Hash the photos' bytes and labels in order, on which a seeded sample depends."""
    keys = compute_input_identity(photos, use_annotations=True).sample_keys
    return hashlib.blake2b(keys.astype("<u8").tobytes(), digest_size=8).hexdigest()
