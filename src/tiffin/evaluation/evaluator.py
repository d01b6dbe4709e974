"""Fit a calibrated classifier on an encoder, by kNN, a linear probe or fine-tuning, and score it."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from tiffin.device import DeviceConfig
from tiffin.evaluation import finetune
from tiffin.evaluation.dataset import Dataset
from tiffin.evaluation.linear_probe import fit_probe
from tiffin.evaluation.runner import TrainingRunner, compute_format1_name
from tiffin.evaluation.sgd_probe import fit_sgd_probe
from tiffin.metrics.calibration import fit_temperature, match_temperature
from tiffin.metrics.classification import Score, collect_predictions
from tiffin.metrics.knn import predict_knn
from tiffin.models.classifier import Classifier, KnnHead, LinearHead, compute_vote_logits
from tiffin.models.embed import embed_photos
from tiffin.models.encoder import Encoder
from tiffin.models.load import load_encoder
from tiffin.models.rejection import fit_rejector
from tiffin.photos.batches import Batches
from tiffin.photos.duplicates import find_duplicates, make_training_record
from tiffin.photos.folds import Fold, make_cross_validation_folds, make_validation_fold, sample_label_fraction
from tiffin.photos.splits import Indices, sample_holdout
from tiffin.photos.views import RandomViews
from tiffin.training.batch_norm import reparameterize_batch_norm

Features = NDArray[np.float32]

_MIN_VALIDATION_PHOTOS = 100
_MAX_CALIBRATION_PHOTOS = 300
_ACCURACY_GAIN_PRIOR_COUNT = 50
_MAX_TARGET_CONFIDENCE = 0.99
_MIN_UNSEEN_PHOTOS = 50
_MAX_REJECTOR_PHOTOS = 3000
_PHOTOS_PER_CHUNK = 256


@dataclass(frozen=True)
class ProtocolConfig:
    """How to fit each classifier. `fractions` are ascending percentages; `lr_scale` is `--rate`."""

    protocol: str
    fractions: tuple[float, ...]
    augment: bool
    batch_size: int
    lr_scale: float
    seed: int

    @property
    def requires_training(self) -> bool:
        return self.augment or self.protocol == "finetune"


@dataclass(frozen=True, eq=False)
class FittedClassifier:
    """A classifier, its encoder's features of the test photos, and the `Score.fit_details` to report."""

    model: Classifier
    test_features: Features
    details: dict[str, Any]


def score_encoders(
    encoders: Mapping[str, Encoder], dataset: Dataset, config: ProtocolConfig, runner: TrainingRunner
) -> Iterator[tuple[Score, Classifier]]:
    """Yield a score and a classifier for each encoder in turn, from the smallest fraction to the largest."""
    split, labels = dataset.split, dataset.labels
    subsets = {
        percent: dataset.pin_subset(
            f"{percent:g}%", split.train[sample_label_fraction(labels[split.train], percent, config.seed)]
        )
        for percent in config.fractions
    }
    used = np.concatenate([subsets[config.fractions[-1]], split.val, split.test])
    for encoder_index, (name, encoder) in enumerate(encoders.items()):
        features = np.zeros((len(dataset.cached), encoder.num_features), np.float32)
        features[used] = embed_photos(encoder, dataset.cached.take(used), runner.device_config)
        evaluator = Evaluator(encoder, features, dataset, runner.device_config, config.seed)
        fitters = {
            "knn": evaluator.fit_knn,
            "linear": evaluator.fit_linear_probe,
            "sgd": evaluator.fit_sgd_probe,
        }
        for percent, indices in subsets.items():
            if config.requires_training:
                job_name = f"encoder{encoder_index}-{percent:g}-percent-{len(dataset.classes)}-classes"
                budget_fraction = percent / sum(subsets) / len(encoders)
                fitted = evaluator.train_classifier(indices, config, runner, job_name, budget_fraction)
            else:
                fitted = fitters[config.protocol](indices)
            chunks = torch.from_numpy(fitted.test_features).split(_PHOTOS_PER_CHUNK)
            predictions = collect_predictions(map(fitted.model.classify_features, chunks), labels[split.test])
            yield Score(name, float(percent), len(indices), fitted.details, predictions), fitted.model.eval()


@dataclass(frozen=True)
class Evaluator:
    """Fits classifiers for one encoder on the training photos at given `indices`. It reads no test label.

    Attributes:
        encoder: The encoder, which is never modified.
        features: (N, D) features of `dataset.cached`. Rows of unused photos may be zero.
        dataset: The photos and their split.
        device_config: The device to solve and train on.
        seed: Seeds the folds and the batches.
    """

    encoder: Encoder
    features: Features
    dataset: Dataset
    device_config: DeviceConfig
    seed: int

    def fit_knn(self, indices: Indices) -> FittedClassifier:
        features, labels, class_count = self.features, self.dataset.labels, len(self.dataset.classes)

        def predict_fold(fold: Fold) -> Features:
            votes = predict_knn(
                features[fold.train], labels[fold.train], features[fold.validation], class_count
            )
            return compute_vote_logits(torch.from_numpy(votes)).numpy()

        temperature, top1 = self._cross_validate(indices, predict_fold)
        # A validation photo has one neighbor of its class fewer than a new photo, which lowers its accuracy.
        if not self._find_holdout_fold(indices):
            temperature *= 1 - 0.5 * len(np.unique(labels[indices])) / len(indices)
        feature_bank, bank_labels = torch.from_numpy(features[indices]), torch.from_numpy(labels[indices])
        head = KnnHead(feature_bank, bank_labels, torch.tensor(temperature), class_count)
        return self._wrap_frozen_encoder(head, indices, {"validation_top1": top1})

    def fit_linear_probe(self, indices: Indices) -> FittedClassifier:
        return self._wrap_frozen_encoder(*self._fit_linear_head(indices))

    def fit_sgd_probe(self, indices: Indices) -> FittedClassifier:
        def fit_head(train: Indices) -> LinearHead:
            labels, class_count = self.dataset.labels[train], len(self.dataset.classes)
            return LinearHead(
                *map(torch.from_numpy, fit_sgd_probe(self.features[train], labels, class_count, self.seed))
            )

        temperature, top1 = self._cross_validate(
            indices, lambda fold: _compute_logits(fit_head(fold.train), self.features[fold.validation])
        )
        head = _scale_head(fit_head(indices), temperature)
        return self._wrap_frozen_encoder(head, indices, {"validation_top1": top1})

    def train_classifier(
        self,
        indices: Indices,
        config: ProtocolConfig,
        runner: TrainingRunner,
        job_name: str,
        budget_fraction: float,
    ) -> FittedClassifier:
        """Train from the linear probe on crops and flips, then calibrate on held-out photos."""
        dataset, labels, head_only = self.dataset, self.dataset.labels, config.protocol == "linear"
        train, held_out = self._make_calibration_fold(indices, job_name)
        head = self._fit_linear_head(train)[0]
        probe_logits = _compute_logits(head, self.features[held_out])
        model = Classifier(load_encoder(self.encoder), head, dataset.classes)
        views = RandomViews(
            dataset.cached.take(train),
            (finetune.AUGMENTATION,),
            self.encoder.size,
            (labels[train].astype(np.int64),),
        )
        batches = Batches(views, len(train), config.batch_size, self.seed)
        if not head_only:
            reparameterize_batch_norm(model.encoder, batches, self.device_config)
        history = runner.run(
            finetune.ClassificationTask(model, head_only=head_only, lr_scale=config.lr_scale),
            batches,
            job_name,
            budget_fraction,
            "Training the head" if head_only else "Fine-tuning",
            lambda: compute_format1_name(self.encoder, (views.photos.fingerprints, labels[train])),
        )
        model.cpu()

        def compute_features(photo_indices: Indices) -> Features:
            if head_only or not len(photo_indices):
                return self.features[photo_indices]
            return embed_photos(model.encoder, dataset.cached.take(photo_indices), self.device_config)

        held_out_features = compute_features(held_out)
        logits = _compute_logits(head, held_out_features)
        if len(held_out):
            _scale_head(head, _fit_trained_temperature(logits, probe_logits, labels[held_out]))
        sample = np.sort(np.random.default_rng(self.seed).permutation(train)[:_MAX_REJECTOR_PHOTOS])
        self._add_rejector(model, sample, compute_features(sample), None if head_only else held_out_features)
        model.trained_on = make_training_record(dataset.cached.fingerprints[indices])
        details = {
            "validation_top1": _compute_top1(logits, labels[held_out]),
            "probe_validation_top1": _compute_top1(probe_logits, labels[held_out]),
            "training": history,
        }
        return FittedClassifier(model, compute_features(dataset.split.test), details)

    def _fit_linear_head(self, indices: Indices) -> tuple[LinearHead, Indices, dict[str, Any]]:
        labels, class_count = self.dataset.labels, len(self.dataset.classes)
        probe = fit_probe(
            self.features, labels, class_count, self._make_folds(indices), indices, self.device_config.device
        )
        head = LinearHead(torch.from_numpy(probe.weight), torch.from_numpy(probe.bias))
        return head, indices, {"penalty": probe.penalty, "validation_top1": probe.validation_top1}

    def _wrap_frozen_encoder(
        self, head: LinearHead | KnnHead, indices: Indices, details: dict[str, Any]
    ) -> FittedClassifier:
        record = make_training_record(self.dataset.cached.fingerprints[indices])
        model = Classifier(self.encoder, head, self.dataset.classes, trained_on=record)
        fold = self._find_holdout_fold(indices)
        train, held_out_features = (fold.train, self.features[fold.validation]) if fold else (indices, None)
        self._add_rejector(model, train, self.features[train], held_out_features)
        return FittedClassifier(model, self.features[self.dataset.split.test], details)

    def _add_rejector(
        self, model: Classifier, indices: Indices, features: Features, held_out_features: Features | None
    ) -> None:
        labels, groups = self.dataset.labels[indices], self.dataset.split.groups[indices]
        model.rejector = fit_rejector(
            features, labels, held_out_features=held_out_features, groups=groups, seed=self.seed
        )

    def _cross_validate(
        self, indices: Indices, predict_fold: Callable[[Fold], Features]
    ) -> tuple[float, float | None]:
        """Return the temperature and the top-1 accuracy of the out-of-fold logits."""
        folds = self._make_folds(indices)
        if not folds:
            return 1.0, None
        logits = np.concatenate([predict_fold(fold) for fold in folds])
        labels = np.concatenate([self.dataset.labels[fold.validation] for fold in folds])
        return fit_temperature(logits, labels)[0], _compute_top1(logits, labels)

    def _get_published_fold(self, indices: Indices) -> Fold | None:
        fold = make_validation_fold(self.dataset.labels, indices, self.dataset.split.val)
        return fold if len(fold.validation) >= _MIN_VALIDATION_PHOTOS else None

    def _find_holdout_fold(self, indices: Indices) -> Fold | None:
        """Return the published validation split, or else a minority that the encoder never trained on."""
        if fold := self._get_published_fold(indices):
            return fold
        if self.encoder.trained_on is None:
            return None
        # An encoder is more accurate on the photos that it trained on, which would make it overconfident.
        is_seen = find_duplicates(self.dataset.cached.fingerprints[indices], self.encoder.trained_on)
        groups = self.dataset.split.groups[indices]
        is_seen = np.isin(groups, groups[is_seen])
        fold = make_validation_fold(self.dataset.labels, indices[is_seen], indices[~is_seen])
        return fold if _MIN_UNSEEN_PHOTOS <= len(fold.validation) <= len(indices) / 3 else None

    def _make_folds(self, indices: Indices) -> list[Fold]:
        if fold := self._find_holdout_fold(indices):
            return [fold]
        return make_cross_validation_folds(self.dataset.labels, indices, self.dataset.split.groups, self.seed)

    def _make_calibration_fold(self, indices: Indices, job_name: str) -> Fold:
        labels, fold = self.dataset.labels, self._get_published_fold(indices)
        if fold is None:
            fraction = min(0.1, _MAX_CALIBRATION_PHOTOS / len(indices))
            is_held_out = sample_holdout(
                labels[indices], self.dataset.split.groups[indices], fraction, self.seed
            )
            fold = make_validation_fold(labels, indices[~is_held_out], indices[is_held_out])
        pin_subset = self.dataset.pin_subset
        return Fold(
            pin_subset(f"{job_name}-train", fold.train), pin_subset(f"{job_name}-held-out", fold.validation)
        )


def _fit_trained_temperature(logits: Features, probe_logits: Features, labels: NDArray[np.integer]) -> float:
    """Fit a trained classifier's temperature on held-out photos, given the initial probe's logits for them.

    The accuracy on a few photos is too noisy a target. The probe was calibrated on all training photos, so
    its confidence is the target instead, plus the shrunken paired difference in accuracy.
    """
    count = len(labels)
    if count >= _MIN_VALIDATION_PHOTOS:
        return fit_temperature(logits, labels)[0]
    probe_confidence = float(torch.from_numpy(probe_logits).softmax(1).amax(1).mean())
    gain = np.mean(logits.argmax(1) == labels) - np.mean(probe_logits.argmax(1) == labels)
    target = probe_confidence + float(gain) * count / (count + _ACCURACY_GAIN_PRIOR_COUNT)
    return match_temperature(logits, min(target, _MAX_TARGET_CONFIDENCE))


def _compute_logits(head: LinearHead, features: Features) -> Features:
    return head(torch.from_numpy(features)).detach().numpy()


def _scale_head(head: LinearHead, temperature: float) -> LinearHead:
    for parameter in head.parameters():
        parameter.data /= temperature
    return head


def _compute_top1(logits: Features, labels: NDArray[np.integer]) -> float | None:
    return float((logits.argmax(1) == labels).mean() * 100) if len(labels) else None
