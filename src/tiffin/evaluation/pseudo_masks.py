"""Pseudo-masks for unlabelled photos, from a ridge regression on a teacher's patch features."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import adaptive_avg_pool2d, normalize, one_hot, pad

from tiffin.device import DeviceConfig
from tiffin.errors import TiffinError
from tiffin.evaluation.dataset import Dataset
from tiffin.evaluation.mask_store import CompressedMask, compress_mask
from tiffin.evaluation.runner import TrainingRunner
from tiffin.evaluation.segmentation import resize_to_square
from tiffin.metrics.segmentation import decode_mask
from tiffin.models.embed import iterate_views
from tiffin.models.encoder import Encoder
from tiffin.models.inference import Predictor
from tiffin.models.segmenter import normalize_whole_image
from tiffin.photos.cache import CachedPhotos, cache_photos
from tiffin.photos.duplicates import find_duplicates
from tiffin.photos.photo_set import PhotoSet
from tiffin.progress import logger
from tiffin.training.identity import compute_input_identity

TEACHER_SIZE = 224
_RIDGE_PENALTY = 0.3
_LOGIT_SCALE = 6.0
_AFFINITY_TEMPERATURE = 0.1
_MAX_FIT_PHOTOS = 2000
_MAX_BUDGET_FRACTION = 0.3
_PIXELS_PER_CELL = 8


@dataclass(frozen=True, eq=False)
class PseudoLabels:
    """Unlabelled photos, and the teacher's mask for each."""

    photos: CachedPhotos
    masks: list[CompressedMask]


class PatchEncoder(nn.Module):
    """Maps normalized images to an encoder's (N, h × w, D) patch features."""

    def __init__(self, encoder: Encoder) -> None:
        super().__init__()
        self.encoder = encoder

    def normalize(self, pixels: Tensor) -> Tensor:
        return normalize_whole_image(self.encoder, pixels)

    def forward(self, x: Tensor) -> Tensor:
        return self.encoder.get_feature_map(self.encoder.forward_features(x)).flatten(2).transpose(1, 2)


@dataclass(frozen=True, eq=False)
class PatchClassifier:
    """A linear map from standardized patch features to class scores, with a (D, C) `weight`."""

    mean: Tensor
    std: Tensor
    weight: Tensor
    bias: Tensor

    def predict_probabilities(self, features: Tensor) -> Tensor:
        """Map (N, P, D) patch features to (N, P, C) class probabilities."""
        standardized = (features - self.mean) / self.std
        probabilities = ((standardized @ self.weight + self.bias) * _LOGIT_SCALE).softmax(2)
        # Similar patches of one photo usually show one food, so averaging over them removes speckle.
        directions = normalize(standardized, dim=2)
        probabilities = (directions @ directions.mT / _AFFINITY_TEMPERATURE).softmax(2) @ probabilities
        # A mild per-photo prior suppresses foods for which the rest of the photo has no evidence.
        background, foods = probabilities[..., :1], probabilities[..., 1:]
        foods = normalize(foods * foods.sum(1, keepdim=True).sqrt(), p=1, dim=2)
        return torch.cat([background, (1 - background) * foods], 2)


def fit_patch_classifier(batches: Iterator[tuple[Tensor, Tensor]]) -> PatchClassifier:
    """Solve a ridge regression from streamed moments, in memory that is independent of the photo count.

    Args:
        batches: Pairs of (M, D) patch features and (M, C) fractions of each patch's pixels by class. A patch
            is weighted by its labelled fraction.
    """
    gram = cross = torch.zeros((), dtype=torch.float64)
    for features, targets in batches:
        inputs = pad(features.cpu().double(), (0, 1), value=1)
        gram = gram + inputs.T @ (inputs * targets.sum(1, keepdim=True))
        cross = cross + inputs.T @ targets.double()
    gram, cross = (moment / gram[-1, -1].clamp_min(1e-9) for moment in (gram, cross))
    mean, target_mean = gram[-1, :-1], cross[-1]
    covariance = gram[:-1, :-1] - mean.outer(mean)
    std = (covariance.diag() + 1e-3 * covariance.diag().mean()).clamp_min(1e-12).sqrt()
    system = covariance / std.outer(std) + _RIDGE_PENALTY * torch.eye(len(std))
    weight = torch.linalg.solve(system, (cross[:-1] - mean.outer(target_mean)) / std[:, None])
    return PatchClassifier(mean.float(), std.float(), weight.float(), target_mean.float())


def create_pseudo_labels(
    teacher: Encoder,
    unlabelled: PhotoSet,
    dataset: Dataset,
    train_masks: Sequence[CompressedMask],
    runner: TrainingRunner,
    seed: int,
) -> PseudoLabels:
    """Fit a patch classifier on the training masks, and predict a mask for each unlabelled photo.

    Photos of the dataset and their near-duplicates are excluded, so no test photo is trained on. Under a
    budget in minutes, only as many photos are used as the teacher labels in 30% of it.

    Raises:
        TiffinError: If every unlabelled photo is already in the dataset.
    """
    cached = cache_photos(unlabelled.take(unlabelled.get_split_indices("train")), dataset.cached.short_side)
    is_duplicate = find_duplicates(cached.fingerprints, dataset.cached.fingerprints)
    if is_duplicate.all():
        raise TiffinError(
            f"All photos in --unlabelled {unlabelled.root} are already in the dataset; add others."
        )
    if is_duplicate.any():
        logger.warning(f"Skipped {is_duplicate.sum():,} unlabelled photos that are already in the dataset.")
    cached = cached.take(~is_duplicate)
    manifest = runner.open_extra_photos(
        "unlabelled", cached, compute_input_identity(cached.photos, {"teacher": teacher})
    )

    random, start_time = np.random.default_rng(seed), time.monotonic()
    sample = np.sort(random.permutation(len(train_masks))[:_MAX_FIT_PHOTOS])
    labelled = dataset.cached.take(dataset.split.train[sample])
    map_side, class_count = teacher.map_shape[1], len(dataset.classes)
    classifier = fit_patch_classifier(
        (
            features.flatten(0, 1),
            torch.cat([_pool_mask(train_masks[sample[index]], map_side, class_count) for index in indices]),
        )
        for indices, features in _iterate_patch_features(teacher, labelled, runner.device_config)
    )
    max_count = len(manifest.photos)
    if runner.budget and runner.budget.minutes:
        seconds_per_photo = (time.monotonic() - start_time) / len(sample)
        max_count = max(1, int(60 * runner.budget.minutes * _MAX_BUDGET_FRACTION / seconds_per_photo))
    selected = np.sort(random.permutation(len(manifest.photos))[:max_count])
    photos = manifest.photos.take(manifest.pin_subset("pseudo_labelled", selected).indices)
    if len(photos) < len(manifest.photos):
        logger.warning(
            f"--minutes allows pseudo-masks for {len(photos):,} of {len(manifest.photos):,} photos."
        )

    shape = (map_side * _PIXELS_PER_CELL, map_side * _PIXELS_PER_CELL)
    masks = [
        compress_mask(decode_mask(probabilities.T.reshape(-1, map_side, map_side).numpy(), shape))
        for _, features in _iterate_patch_features(teacher, photos, runner.device_config)
        for probabilities in classifier.predict_probabilities(features.cpu())
    ]
    runner.inherited_records += [teacher.trained_on, photos.fingerprints]
    return PseudoLabels(photos, masks)


def _iterate_patch_features(
    teacher: Encoder, cached: CachedPhotos, device_config: DeviceConfig
) -> Iterator[tuple[list[int], Tensor]]:
    views = iterate_views(cached, resize_to_square, teacher.size, "Running the teacher")
    return Predictor(PatchEncoder(teacher), teacher.size, device_config).predict_batches(views)


def _pool_mask(mask: CompressedMask, map_side: int, class_count: int) -> Tensor:
    """Return the (map_side², class_count) fractions of each patch's pixels by class."""
    pixels = torch.tensor(mask.decode((4 * map_side, 4 * map_side))).long().clamp_max(class_count)
    planes = one_hot(pixels, class_count + 1)[..., :class_count].permute(2, 0, 1).float()
    return adaptive_avg_pool2d(planes, map_side).flatten(1).T
