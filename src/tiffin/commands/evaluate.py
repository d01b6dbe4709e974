"""`tiffin evaluate`: score encoders or finished classifiers on labelled photos."""

from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from tiffin.commands.scoring import CLASSES_FILE, ScoringRun, open_scoring_run
from tiffin.errors import TiffinError
from tiffin.evaluation import finetune, model_scoring
from tiffin.evaluation.baselines import list_baselines, load_encoders, map_by_name
from tiffin.evaluation.dataset import Dataset
from tiffin.evaluation.evaluator import ProtocolConfig, score_encoders
from tiffin.evaluation.model_scoring import UnknownClassScore
from tiffin.intervals import compute_paired_interval
from tiffin.metrics.classification import OperatingPoint, Score
from tiffin.metrics.comparison import Comparison, format_comparisons
from tiffin.metrics.verdict import Verdict
from tiffin.models.classifier import Classifier
from tiffin.models.load import get_source_name
from tiffin.models.model_storage import save_model
from tiffin.models.rejection import REJECTION_THRESHOLD
from tiffin.options.evaluate import MODEL_PROTOCOL, EvaluateOptions, parse_percentages
from tiffin.options.schema import define_command
from tiffin.photos.cache import cache_photos
from tiffin.photos.find import find_photos
from tiffin.photos.photo_set import PhotoSet
from tiffin.photos.splits import check_split_classes
from tiffin.progress import logger
from tiffin.tables import write_table

TEST_FILE = "test.csv"
_MAX_STORED_CONFUSIONS = 20


@dataclass(frozen=True, eq=False)
class Evaluation:
    """The result of `evaluate`. Its scalars and `model` are the first encoder's, at the largest fraction.

    Attributes:
        top1: Top-1 accuracy in percent. A rejected photo counts by its best class.
        top5: Top-5 accuracy in percent.
        test_photos: The number of scored photos.
        rejected: The percentage of them that the model rejects.
        operating_point: The lowest confidence threshold that reaches `target_accuracy`, if any does.
        unknown_classes: For a finished model, its rejection of the classes that it doesn't have.
        verdict: The comparison with the baselines.
        protocol: The protocol used.
        scores: One per encoder and fraction.
        comparisons: One per baseline and fraction.
        model: The classifier.
        out: The output directory, if any.
    """

    top1: float
    top5: float
    test_photos: int
    rejected: float
    operating_point: OperatingPoint | None
    unknown_classes: UnknownClassScore | None
    verdict: Verdict
    protocol: str
    scores: list[Score] = field(repr=False)
    comparisons: list[Comparison] = field(repr=False)
    model: Classifier = field(repr=False)
    out: Path | None


@define_command(EvaluateOptions)
def evaluate(options: EvaluateOptions) -> Evaluation:
    """Fit a classifier on an encoder with each fraction of the labels, or take a finished one, and score it.

    Baselines are scored on the same split. Calling it again resumes an interrupted training.

    Returns:
        The scores, the comparisons and the classifier.

    Raises:
        TiffinError: If the dataset has under two classes, or too few photos that no network trained on.
    """
    batch_size = options.batch_size or finetune.BATCH_SIZE
    fractions = tuple(map(float, parse_percentages(options.fractions)))
    protocol = _choose_protocol(options)
    config = ProtocolConfig(protocol, fractions, options.augment, batch_size, options.rate, options.seed)
    if (options.epochs or options.steps or options.minutes) and not config.requires_training:
        logger.warning(f"--protocol {protocol} trains no network, so it ignores the training budget.")
    photos = find_photos(options.dataset, encoding=options.encoding)
    _check_labels(photos, min_class_count=1 if protocol == MODEL_PROTOCOL else 2)
    return (_evaluate_models if protocol == MODEL_PROTOCOL else _evaluate_encoders)(options, config, photos)


def _evaluate_encoders(options: EvaluateOptions, config: ProtocolConfig, photos: PhotoSet) -> Evaluation:
    check_split_classes(photos)
    encoders = load_encoders(
        options.encoder, options.against, start=options.start, size=options.size, arch=options.arch
    )
    name, encoder = next(iter(encoders.items()))
    with _open_run(options, config, photos, list(encoders), encoder.size) as run:
        cached = cache_photos(photos, max(network.short_side for network in encoders.values()))
        dataset = run.open_dataset(cached, encoders.values(), is_resumable=config.requires_training)
        scores = []
        for score, classifier in score_encoders(encoders, dataset, config, run.runner):
            scores.append(score)
            if score.encoder == name:
                model = classifier
        if run.output:
            save_model(model, run.output.staging)
        return _write_run(run, options, dataset, scores, model)


def _evaluate_models(options: EvaluateOptions, config: ProtocolConfig, photos: PhotoSet) -> Evaluation:
    models: Mapping[str, Classifier] = map_by_name(
        (
            source.encoder.name if isinstance(source, Classifier) else get_source_name(source),
            model_scoring.load_classifier(source),
        )
        for source in (options.encoder, *list_baselines(options.against))
    )
    name, model = next(iter(models.items()))
    if config.fractions != (100,) or config.augment or options.size not in (None, model.encoder.size):
        raise TiffinError(
            f"{name} is scored unchanged, so --fractions, --augment and --size don't apply; add --protocol "
            "linear to fit a new head on its encoder."
        )
    with _open_run(options, config, photos, list(models), model.encoder.size) as run:
        device_config = run.runner.device_config
        dataset, unknown_indices = model_scoring.select_test_photos(photos, list(models.values()))
        scores = [model_scoring.score_model(*entry, dataset, device_config) for entry in models.items()]
        unknown = None
        if len(unknown_indices):
            unknown_photos = dataset.cached.take(unknown_indices)
            unknown = model_scoring.score_unknown_classes(model, scores[0], unknown_photos, device_config)
        return _write_run(run, options, dataset, scores, model, unknown)


def _choose_protocol(options: EvaluateOptions) -> str:
    if options.protocol:
        return options.protocol
    command = model_scoring.read_model_result(options.encoder).get("command")
    if command == "train" or isinstance(options.encoder, Classifier):
        return MODEL_PROTOCOL
    if command == "evaluate":
        logger.info(f"Fitting a new head on {options.encoder}; --protocol model scores its own head instead.")
    return "linear"


def _check_labels(photos: PhotoSet, min_class_count: int) -> None:
    if photos.labels is None and photos.masks is not None:
        raise TiffinError(f"{photos.root} has masks and no labels; use `tiffin segment` on it.")
    if photos.labels is None or len(np.unique(photos.labels)) < min_class_count:
        raise TiffinError(
            f"{photos.root} needs labels of two or more classes; put each class's photos in its own "
            "directory, or add a table with photo and label columns."
        )


def _open_run(
    options: EvaluateOptions, config: ProtocolConfig, photos: PhotoSet, names: Sequence[str], size: int
) -> AbstractContextManager[ScoringRun]:
    settings = {
        "encoder": names[0],
        "against": list(names[1:]),
        "dataset": str(photos.root),
        "protocol": config.protocol,
        "fractions": config.fractions,
        "augment": config.augment,
        "batch_size": config.batch_size,
        "preset": options.preset,
        "size": size,
    }
    return open_scoring_run(
        "evaluate", options, options.out, settings, (CLASSES_FILE, TEST_FILE), finetune.EPOCHS
    )


def _write_run(
    run: ScoringRun,
    options: EvaluateOptions,
    dataset: Dataset,
    scores: list[Score],
    model: Classifier,
    unknown_classes: UnknownClassScore | None = None,
) -> Evaluation:
    own_scores = [score for score in scores if score.encoder == scores[0].encoder]
    comparisons = [
        Comparison(
            score.encoder,
            baseline.encoder,
            "top-1",
            compute_paired_interval(score.hits, baseline.hits),
            score.fraction,
        )
        for score in own_scores
        for baseline in scores[len(own_scores) :]
        if baseline.fraction == score.fraction
    ]
    main = own_scores[-1]
    result = Evaluation(
        top1=main.top1.value,
        top5=main.top5.value,
        test_photos=len(main.hits),
        rejected=100 * float(np.mean(main.predictions.known_probability < REJECTION_THRESHOLD)),
        operating_point=main.predictions.find_operating_point(options.target_accuracy),
        unknown_classes=unknown_classes,
        verdict=format_comparisons([item for item in comparisons if item.fraction == main.fraction]),
        protocol=run.request["protocol"],
        scores=scores,
        comparisons=comparisons,
        model=model,
        out=run.output_path,
    )
    if run.output:
        from tiffin.reports.evaluate import write_evaluation_report  # Matplotlib is slow to import.

        _write_tables(run.output.staging, main, dataset)
        metrics = {
            "top1": result.top1,
            "top5": result.top5,
            "rejected": result.rejected,
            "target_accuracy": options.target_accuracy,
            "operating_point": result.operating_point and result.operating_point.to_json(),
            "unknown_classes": unknown_classes,
            "verdict": result.verdict,
            "classes": len(dataset.classes),
            "scores": scores,
            "comparisons": comparisons,
            "confusions": main.predictions.count_confusions(dataset.classes, _MAX_STORED_CONFUSIONS),
            **dataset.to_json(),
        }
        write_evaluation_report(run.output.staging, run.output.path, run.settings, metrics, main, dataset)
        run.write_result(metrics)
    return result


def _write_tables(directory: Path, score: Score, dataset: Dataset) -> None:
    classes, predictions = dataset.classes, score.predictions
    class_rows = [
        (
            name,
            count,
            *(round(value, 2) for value in (recall.value, recall.low, recall.high)),
            precision and round(precision.value, 2),
        )
        for name, count, recall, precision in predictions.compute_class_metrics(classes)
    ]
    write_table(
        directory / CLASSES_FILE, ("class", "test_photos", "top1", "low", "high", "precision"), class_rows
    )
    photo_rows = (
        (
            dataset.photos.path(photo_index),
            classes[predictions.labels[index]],
            classes[predictions.predicted[index]],
            round(float(predictions.confidence[index]), 4),
            "true" if predictions.known_probability[index] < REJECTION_THRESHOLD else "false",
        )
        for index, photo_index in enumerate(dataset.split.test)
    )
    write_table(directory / TEST_FILE, ("photo", "label", "predicted", "confidence", "rejected"), photo_rows)
