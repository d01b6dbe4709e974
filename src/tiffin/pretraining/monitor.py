"""Monitor the features during training, since the loss can fall while they collapse or degrade."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from tiffin.device import DeviceConfig
from tiffin.errors import TiffinError
from tiffin.metrics.knn import predict_knn
from tiffin.models.embed import embed_photos
from tiffin.models.encoder import Encoder
from tiffin.photos.duplicates import group_duplicates
from tiffin.photos.folds import FOLD_COUNT, assign_folds
from tiffin.pretraining.data import MAX_MONITOR_PHOTOS, MonitorSet
from tiffin.pretraining.verdict import Check, PretrainVerdict, compare_checks
from tiffin.progress import logger
from tiffin.vectors import l2_normalize

_MIN_MONITOR_PHOTOS = 64
_MAX_CHECKS = 10
# Embedding a photo costs about a tenth of training on it, so checks take about 2% of a run.
_EMBEDDINGS_PER_TRAINED_PHOTO = 0.2
_GRACE_FRACTION, _GRACE_STEPS = 0.25, 50
_COLLAPSED_SPREAD, _COLLAPSED_RANK = 0.02, 3.0


def compute_spread(features: NDArray[np.floating]) -> float:
    """Return the RMS distance of L2-normalized (N, D) features from their mean: 0 if collapsed, at most 1."""
    return float(np.sqrt(l2_normalize(features).var(axis=0).sum()))


def compute_effective_rank(features: NDArray[np.floating]) -> float:
    """Return the exponential of the entropy of the centered (N, D) features' singular values."""
    singular_values = torch.linalg.svdvals(torch.from_numpy(features - features.mean(axis=0)))
    if not singular_values.any():
        return 0.0
    return float(torch.special.entr(singular_values / singular_values.sum()).sum().exp())


def get_monitor_sample_count(photos_seen: int) -> int:
    """Return how many photos a run that trains on `photos_seen` can embed twice within its budget."""
    max_count = photos_seen * _EMBEDDINGS_PER_TRAINED_PHOTO / 2
    return int(np.clip(max_count, _MIN_MONITOR_PHOTOS, MAX_MONITOR_PHOTOS))


class FeatureMonitor:
    """Implements the trainer's `Monitor`. Labels are used to score the encoder, never to train it.

    Args:
        encoder: The encoder in training.
        monitor_set: The photos to embed at each check.
        device_config: Where to embed them.
        steps: The length of the run.
        photos_seen: `steps` times the batch size, which bounds the number of checks.
    """

    def __init__(
        self,
        encoder: Encoder,
        monitor_set: MonitorSet,
        device_config: DeviceConfig,
        steps: int,
        photos_seen: int,
    ) -> None:
        self.encoder, self.monitor_set = encoder, monitor_set
        self.device_config, self.steps = device_config, steps
        max_count = int(photos_seen * _EMBEDDINGS_PER_TRAINED_PHOTO / len(monitor_set.labels)) - 1
        self.checks = max(1, min(max_count, _MAX_CHECKS, steps))
        self.checks_done: list[Check] = []
        # One flag per member of the monitor set, missing ones included, so that checks stay paired.
        self._is_correct: list[torch.Tensor] = []
        self._best_weights: dict[str, torch.Tensor] = {}

    def check_features(self, step: int) -> None:
        """Measure the features. Raises TiffinError if they have collapsed."""
        features = embed_photos(self.encoder, self.monitor_set.photos, self.device_config)
        accuracy = None
        if (self.monitor_set.labels >= 0).all():
            is_correct = np.zeros_like(self.monitor_set.is_present)
            is_correct[self.monitor_set.is_present] = self._cross_validate_knn(features)
            self._is_correct.append(torch.from_numpy(is_correct))
            accuracy = int(is_correct.sum()) / len(features) * 100
            if all(accuracy > (check.knn or 0) for check in self.checks_done):
                weights = self.encoder.state_dict()
                self._best_weights = {name: weight.to("cpu", copy=True) for name, weight in weights.items()}
        self.checks_done.append(
            Check(step, compute_spread(features), compute_effective_rank(features), accuracy)
        )
        logger.info(str(self.checks_done[-1]))
        self._raise_if_collapsed()

    def select_weights(self, keep_last: bool) -> PretrainVerdict:
        """Return the verdict. If accuracy dropped, restore the best check's weights, unless `keep_last`."""
        is_correct = [flags.numpy()[self.monitor_set.is_present] for flags in self._is_correct]
        class_count = len(np.unique(self.monitor_set.labels))
        verdict = compare_checks(self.checks_done, is_correct, class_count, keep_last)
        if verdict.kept_step != self.steps:
            self.encoder.load_state_dict(self._best_weights)
        return verdict

    def state_dict(self) -> dict[str, Any]:
        history = [(check.step, check.spread, check.rank, check.knn) for check in self.checks_done]
        return {"history": history, "hits": self._is_correct, "best": self._best_weights}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.checks_done = [Check(step, spread, rank, knn) for step, spread, rank, knn in state["history"]]
        self._is_correct, self._best_weights = state["hits"], state["best"]

    def _cross_validate_knn(self, features: NDArray[np.float32]) -> NDArray[np.bool_]:
        """Return whether each photo is classified correctly. Near-duplicates share a fold."""
        labels = self.monitor_set.labels[self.monitor_set.is_present]
        folds = assign_folds(labels, group_duplicates(self.monitor_set.photos.fingerprints), seed=0)
        is_correct = np.zeros(len(labels), bool)
        for is_query in (folds == fold for fold in range(FOLD_COUNT)):
            if is_query.any() and not is_query.all():
                probabilities = predict_knn(
                    features[~is_query], labels[~is_query], features[is_query], labels.max() + 1
                )
                is_correct[is_query] = probabilities.argmax(1) == labels[is_query]
        return is_correct

    def _raise_if_collapsed(self) -> None:
        initial, latest = self.checks_done[0], self.checks_done[-1]
        # Features often contract early and recover, and an untrained network's start out contracted.
        is_past_grace_period = latest.step >= max(_GRACE_STEPS, self.steps * _GRACE_FRACTION)
        has_low_spread = latest.spread < min(_COLLAPSED_SPREAD, initial.spread / 2)
        has_low_rank = latest.rank < min(_COLLAPSED_RANK, initial.rank / 2)
        if is_past_grace_period and (has_low_spread or has_low_rank):
            raise TiffinError(
                f"The features collapsed by step {latest.step:,} (spread {latest.spread:.3f}, effective rank "
                f"{latest.rank:.1f}, from {initial.spread:.3f} and {initial.rank:.1f}); train into a new "
                "--out with a lower --rate, a larger --batch-size or more varied photos."
            )
