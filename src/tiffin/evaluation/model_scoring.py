"""Score a finished classifier unchanged, on the labelled photos that it has not trained on."""

import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tiffin.device import DeviceConfig
from tiffin.errors import TiffinError
from tiffin.evaluation.dataset import Dataset, add_warning, check_unseen_photos, format_names, log_exclusions
from tiffin.intervals import Interval, compute_wilson_interval
from tiffin.metrics.classification import Score, TestPredictions, collect_predictions, compute_auroc
from tiffin.models.classifier import Classifier
from tiffin.models.embed import iterate_views
from tiffin.models.inference import Predictor
from tiffin.models.model_storage import is_model_directory, load_model
from tiffin.models.rejection import REJECTION_THRESHOLD
from tiffin.outputs import RESULT_FILE, PathLike, read_json
from tiffin.photos.cache import CachedPhotos, cache_photos
from tiffin.photos.duplicates import find_duplicates, make_training_record, merge_training_records
from tiffin.photos.find import find_photos
from tiffin.photos.formats.names import match_class_names
from tiffin.photos.photo_set import PhotoSet
from tiffin.photos.splits import Indices, Split
from tiffin.progress import logger
from tiffin.tables import read_table


@dataclass(frozen=True)
class UnknownClassScore:
    """How well a model rejects the test photos of classes that it doesn't have.

    Attributes:
        classes: The dataset's classes that match none of the model's.
        photo_count: The number of their test photos.
        rejected: The percentage of those that the model rejects.
        auroc: The probability that a known photo's confidence exceeds an unknown one's.
    """

    classes: tuple[str, ...]
    photo_count: int
    rejected: Interval
    auroc: float

    def to_json(self) -> dict[str, Any]:
        return {
            "classes": self.classes,
            "photos": self.photo_count,
            "rejected": self.rejected,
            "auroc": self.auroc,
        }


def read_model_result(source: object) -> dict[str, Any]:
    """Return the `result.json` of a finished model's directory, or an empty dict for any other source."""
    if isinstance(source, str | os.PathLike) and is_model_directory(source):
        path = Path(source).expanduser() / RESULT_FILE
        return read_json(path) if path.is_file() else {}
    return {}


def load_classifier(source: PathLike | Classifier | object) -> Classifier:
    """Load a finished classifier, with the record of its training photos.

    Raises:
        TiffinError: If `source` is an encoder or a segmenter.
    """
    if isinstance(source, Classifier):
        return source
    model = (
        load_model(source) if isinstance(source, str | os.PathLike) and is_model_directory(source) else None
    )
    if not isinstance(model, Classifier):
        raise TiffinError(
            f"--protocol model requires a finished classifier, and {getattr(source, 'name', source)} is not "
            "one; pass the --out of `tiffin train` or `tiffin evaluate`, or use --protocol linear."
        )
    result = read_model_result(source)
    if model.trained_on is None and result.get("command") == "evaluate":
        model.trained_on = _rebuild_format1_record(str(source), result["settings"], model)
    return model


def _rebuild_format1_record(name: str, settings: dict[str, Any], model: Classifier) -> NDArray[Any] | None:
    """Repeat the split of the run that wrote a format 1 model, which has no record of its head's photos."""
    try:
        photos = find_photos(settings["dataset"])
        table = read_table(Path(name).expanduser() / "test.csv", ("photo",), encoding="utf-8-sig")
    except TiffinError:
        logger.warning(
            f"{name} has no record of its head's training photos, and {settings['dataset']} can't be read; "
            "the score is valid only if the model was not fitted on these photos."
        )
        return None
    test_paths = {row[0] for row in table.rows}
    is_train = [str(photos.path(index)) not in test_paths for index in range(len(photos))]
    return make_training_record(
        cache_photos(photos.take(np.array(is_train)), model.encoder.short_side).fingerprints
    )


def select_test_photos(photos: PhotoSet, models: list[Classifier]) -> tuple[Dataset, Indices]:
    """Cache the published test split, or all of a dataset without one, minus the models' training photos.

    Returns:
        The dataset, in the first model's classes, and the indices of the photos of any other class.

    Raises:
        TiffinError: If no class name matches, or too few photos pass the leak check.
    """
    published = next(filter(len, map(photos.get_split_indices, ("test", "val"))), None)
    photos = photos if published is None else photos.take(published)
    classes = models[0].classes
    class_indices = np.array(match_class_names(photos.classes, classes), np.int32)
    if photos.labels is None or (class_indices[photos.labels] < 0).all():
        raise TiffinError(
            f"No class of {photos.root} ({format_names(photos.classes)}) matches one of the model's "
            f"({format_names(classes)}); rename them, or use --protocol linear to fit a new head."
        )
    cached = cache_photos(photos, max(model.encoder.short_side for model in models))
    assert cached.photos.labels is not None
    labels = class_indices[cached.photos.labels]
    records = [record for model in models for record in (model.trained_on, model.encoder.trained_on)]
    is_seen, is_known = find_duplicates(cached.fingerprints, merge_training_records(*records)), labels >= 0
    split = Split(
        train=np.zeros(0, np.intp),
        val=np.zeros(0, np.intp),
        test=np.flatnonzero(is_known & ~is_seen),
        groups=np.arange(len(cached)),
        is_sampled=False,
        excluded_duplicate_count=0,
        excluded_seen_count=int((is_known & is_seen).sum()),
    )
    if not is_known.any():
        raise TiffinError(f"No photo of the model's classes in {photos.root} can be read.")
    check_unseen_photos(split, labels, labels[is_known])
    dataset = log_exclusions(Dataset(cached, split, classes, labels, cached.photos.notes))
    if not is_known.all():
        names = format_names(_list_classes(cached.photos, np.flatnonzero(~is_known)))
        dataset = add_warning(
            dataset, f"Classes that the model doesn't have count toward rejection, not accuracy: {names}."
        )
    return dataset, np.flatnonzero(~is_known & ~is_seen)


def score_model(name: str, model: Classifier, dataset: Dataset, device_config: DeviceConfig) -> Score:
    """Score `model` on `dataset.split.test`. A label that is not among its classes counts as an error."""
    test = dataset.split.test
    labels = np.array(match_class_names(dataset.classes, model.classes))[dataset.labels[test]]
    predictions = _predict_photos(model, dataset.cached.take(test), labels.clip(min=0), device_config)
    predictions = replace(predictions, labels=labels, is_in_top5=predictions.is_in_top5 & (labels >= 0))
    return Score(name, 100.0, 0, {}, predictions)


def score_unknown_classes(
    model: Classifier, known: Score, cached: CachedPhotos, device_config: DeviceConfig
) -> UnknownClassScore:
    """Score the rejection of `cached`, whose classes `model` doesn't have, against its `known` score."""
    predictions = _predict_photos(model, cached, np.zeros(len(cached), np.int32), device_config)
    return UnknownClassScore(
        _list_classes(cached.photos, np.arange(len(cached))),
        len(cached),
        compute_wilson_interval(predictions.known_probability < REJECTION_THRESHOLD),
        compute_auroc(known.predictions.confidence, predictions.confidence),
    )


def _predict_photos(
    model: Classifier, cached: CachedPhotos, labels: NDArray[np.integer], device_config: DeviceConfig
) -> TestPredictions:
    encoder = model.encoder
    views = iterate_views(cached, encoder.preprocessing.apply, encoder.size, "Scoring")
    batches = Predictor(model, encoder.size, device_config).predict_batches(views)
    return collect_predictions((log_probabilities for _, log_probabilities in batches), labels)


def _list_classes(photos: PhotoSet, indices: Indices) -> tuple[str, ...]:
    assert photos.labels is not None
    return tuple(photos.classes[label] for label in np.unique(photos.labels[indices]))
