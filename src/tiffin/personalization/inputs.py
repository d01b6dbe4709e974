"""Read the streams, their photos, and a base set that is disjoint from them."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tiffin.errors import TiffinError
from tiffin.outputs import RESULT_FILE, PathLike, read_json
from tiffin.personalization.sequences import MealSequences
from tiffin.photos.cache import CachedPhotos, cache_photos
from tiffin.photos.duplicates import find_duplicates
from tiffin.photos.find import PhotoSource, find_photos
from tiffin.photos.folds import sample_label_fraction
from tiffin.photos.photo_set import PhotoSet, as_names, split_common_root
from tiffin.streams.dataset import StreamDataset
from tiffin.streams.simulation import Simulation
from tiffin.tables import normalize_whitespace


class BenchmarkInputs(NamedTuple):
    sequences: MealSequences
    stream_photos: PhotoSet
    """In the order of `sequences.paths`."""
    dataset: PhotoSet
    """The source of the base set."""


def read_inputs(
    streams: PathLike | Simulation, photos: PhotoSource | None, encoding: str | None
) -> BenchmarkInputs:
    """Read the meals, and locate their photos. No photo is decoded.

    Args:
        streams: A simulation, its output directory or its stream file.
        photos: The labelled dataset. By default, the one that the streams were sampled from.
        encoding: The text encoding of the dataset's tables.

    Raises:
        TiffinError: If the streams have no photos, a photo is missing, or the dataset is unknown.
    """
    if isinstance(streams, Simulation):
        sequences = MealSequences.from_simulation(streams).drop_incomplete_meals()
        assert streams.photo_pool is not None
        pool = streams.photo_pool.photos
        if photos is None and pool.store is not None and pool.store.get_container_path(0) is None:
            raise TiffinError("The streams' photos are in memory; pass their dataset as photos.")
        dataset = find_photos(pool.root if photos is None else photos, encoding=encoding)
        return BenchmarkInputs(sequences, _resolve_photos(sequences.paths, pool), dataset)

    table = StreamDataset(streams)
    result_path = table.path.with_name(RESULT_FILE)
    settings = read_json(result_path).get("settings", {}) if result_path.exists() else {}
    recorded_source: Any = None if settings.get("share") else settings.get("photos")
    if photos is None and recorded_source is None:
        MealSequences.from_file(table, Path()).drop_incomplete_meals()  # Its error is more specific.
        raise TiffinError(f"No {RESULT_FILE} beside {table.path} names its dataset; pass it as --photos.")
    dataset = pool = find_photos(photos if photos is not None else recorded_source, encoding=encoding)
    sequences = MealSequences.from_file(table, dataset.root).drop_incomplete_meals()
    if photos is not None and recorded_source and not sequences.paths[0].is_file():
        # The photos may be in a container other than `dataset`.
        pool = find_photos(recorded_source, encoding=encoding) if Path(recorded_source).exists() else pool
    return BenchmarkInputs(sequences, _resolve_photos(sequences.paths, pool), dataset)


def cache_stream_photos(photos: PhotoSet, short_side: int) -> CachedPhotos:
    """Cache `photos`. An unreadable one raises TiffinError, since skipping it would change the test set."""
    cached = cache_photos(photos, short_side)
    if cached.photos.skipped:
        name, reason = cached.photos.skipped[0]
        raise TiffinError(
            f"The streams use {photos.root / name}, which {reason}; restore it, or simulate again."
        )
    return cached


def cache_base_photos(
    dataset: PhotoSet, stream_photos: CachedPhotos, percent: float, seed: int
) -> tuple[CachedPhotos, int]:
    """Sample `percent` of the training split, without stream photos, their near-duplicates and their groups.

    Returns:
        The base photos, and the number of excluded photos.

    Raises:
        TiffinError: If fewer than two classes remain.
    """
    indices = dataset.get_split_indices("train")
    if dataset.labels is None or not len(indices):
        raise TiffinError(
            f"{dataset.root} has no labelled training photos; pass another dataset as --photos."
        )
    sample = dataset.take(indices[sample_label_fraction(dataset.labels[indices], percent, seed)])
    cached = cache_photos(sample, stream_photos.short_side)
    is_leaked = find_duplicates(cached.fingerprints, stream_photos.fingerprints)
    if dataset.groups is not None:
        stream_paths = set(map(stream_photos.photos.path, range(len(stream_photos))))
        is_in_stream = [dataset.path(index) in stream_paths for index in range(len(dataset))]
        is_leaked |= np.isin(np.asarray(cached.photos.groups), dataset.groups[is_in_stream])
    if len(np.unique(np.asarray(cached.photos.labels)[~is_leaked])) < 2:
        raise TiffinError(
            f"Without the streams' photos, {dataset.root} has fewer than two classes to train on; "
            "simulate from a test split, or pass another dataset as --photos."
        )
    return cached.take(~is_leaked), int(is_leaked.sum())


def merge_classes(
    dataset_classes: Sequence[str], stream_classes: Sequence[str]
) -> tuple[tuple[str, ...], NDArray[np.intp]]:
    """Return `dataset_classes` and then the other `stream_classes`, and each stream class's index there."""
    spellings = {normalize_whitespace(name): name for name in dataset_classes}
    spellings |= {name: name for name in dataset_classes}
    names = [spellings.get(name, name) for name in stream_classes]
    indices = {name: index for index, name in enumerate(dict.fromkeys([*dataset_classes, *names]))}
    return tuple(indices), np.array([indices[name] for name in names], np.intp)


def _resolve_photos(paths: Sequence[Path], pool: PhotoSet) -> PhotoSet:
    """Return the photos at `paths`: members of `pool` if it is a container that has them, or else files."""
    if pool.store is not None:
        indices = {pool.path(index): index for index in range(len(pool))}
        if all(path in indices for path in paths):
            return replace(pool.take([indices[path] for path in paths]), skipped=())
    if missing_path := next((path for path in paths if not path.is_file()), None):
        raise TiffinError(
            f"The streams use {missing_path}, which does not exist; restore it or, for streams written "
            "with --share, pass the dataset as --photos."
        )
    root, names = split_common_root([str(path.absolute()) for path in paths])
    return PhotoSet(root, "photos", as_names(names))
