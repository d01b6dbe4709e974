"""Distill the student. It learns the teacher's features and no label, so it suits any later head."""

from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from tiffin.errors import TiffinError
from tiffin.models.encoder import Encoder
from tiffin.models.load import load_encoder
from tiffin.options.train import TrainOptions
from tiffin.outputs import FORMAT_VERSION, write_json
from tiffin.photos.cache import CachedPhotos, cache_photos
from tiffin.photos.duplicates import group_duplicates
from tiffin.photos.photo_set import NO_LABEL, PhotoSet
from tiffin.photos.splits import get_split_groups
from tiffin.photos.transforms import get_train_short_side
from tiffin.pretraining.builder import CHOICES_FILE, build_task, read_choices
from tiffin.pretraining.config import adapt_resolution_schedule, choose_output_stride
from tiffin.pretraining.data import MIN_PHOTO_COUNT
from tiffin.pretraining.methods.distill import Distillation
from tiffin.pretraining.recipe import Recipe
from tiffin.pretraining.runner import prepare_training
from tiffin.pretraining.suppression import Suppression
from tiffin.pretraining.targets import TrainingSet
from tiffin.pretraining.teacher import make_targets
from tiffin.progress import logger
from tiffin.teachers.teacher import Features, Teacher
from tiffin.training.checkpoints import CHECKPOINT_FILE
from tiffin.training.identity import compute_input_identity
from tiffin.training.manifest import MANIFEST_FILE, open_manifest
from tiffin.training.plan import PLAN_FILE, Budget
from tiffin.training.trainer import History, run_training

RESUME_FILES = (CHECKPOINT_FILE, CHOICES_FILE, MANIFEST_FILE, PLAN_FILE)
_DEFAULT_SIZE = 224
_GPU_BATCH_SIZE = 128
_TEACHER_TIME_FRACTION = 0.45
_MIN_EMBEDDED_PHOTOS = 64
_HOLDOUT_FRACTION, _MAX_HOLDOUT_PHOTOS = 0.1, 500


def embed_by_priority(
    teacher: Teacher, photos: PhotoSet, deadline: float | None, min_count: int, seed: int
) -> tuple[NDArray[np.intp], Features]:
    """Embed every labelled photo, then the others in random order until `deadline`.

    Returns:
        The sorted indices of the photos that have features, and those features.
    """
    assert photos.labels is not None
    order = np.lexsort((np.random.default_rng([seed, 4]).random(len(photos)), photos.labels == NO_LABEL))
    min_count = max(min_count, int((photos.labels != NO_LABEL).sum()))
    features, is_embedded, _ = teacher.embed_until(photos.take(order), deadline, min_count)
    positions = np.flatnonzero(is_embedded)
    positions = positions[np.argsort(order[positions])]
    return order[positions], features[positions]


def distill_student(
    options: TrainOptions, teacher: Teacher, photos: PhotoSet, budget: Budget, directory: Path
) -> tuple[Encoder, CachedPhotos, History]:
    """Train a student on `photos` without a holdout, resuming from the checkpoint in `directory`.

    Returns:
        The student, all readable photos, and the training history.

    Raises:
        TiffinError: If there are too few photos, or an interrupted run had other photos or weights.
    """
    choices = read_choices(directory)
    size = choices.get("size") or options.size or _DEFAULT_SIZE
    student = load_encoder(
        options.backbone,
        size=size,
        arch=options.arch,
        output_stride=choose_output_stride(size),
        seed=options.seed,
    )
    recipe = Distillation.from_pretrained if student.pretrained else Distillation.from_scratch
    default_batch_size = _GPU_BATCH_SIZE if teacher.device_config.is_cuda else recipe.batch_size
    batch_size = choices.get("batch_size") or options.batch_size or default_batch_size
    recipe = replace(recipe.scale_learning_rates(options.rate), batch_size=batch_size)
    cached = cache_photos(photos, get_train_short_side(size))
    write_json(directory / CHOICES_FILE, {"format": FORMAT_VERSION, "size": size, "batch_size": batch_size})
    logger.info(f"Distilling {teacher.name} into {student.name}, at {size} px on {teacher.device_config}.")
    return student, cached, _train_student(student, teacher, cached, recipe, budget, directory, options.seed)


def _train_student(
    student: Encoder,
    teacher: Teacher,
    cached: CachedPhotos,
    recipe: Recipe,
    budget: Budget,
    directory: Path,
    seed: int,
) -> History:
    if len(cached) < MIN_PHOTO_COUNT:
        raise TiffinError(
            f"Distillation needs at least {MIN_PHOTO_COUNT} photos (hundreds, to be useful), and "
            f"{cached.photos.root} has {len(cached)}; add photos, or pass --backbone teacher."
        )
    device_config, is_resumed = teacher.device_config, (directory / PLAN_FILE).exists()
    identity = compute_input_identity(cached.photos, {"backbone": student})
    identity.shared_digests["teacher"] = teacher.digest
    manifest = open_manifest(directory, cached, identity)
    indices = np.zeros(0, np.intp)
    if not is_resumed:
        indices = _choose_training_photos(teacher, manifest.photos, budget, seed)
    photos = manifest.photos.take(manifest.pin_subset("train", indices).indices)
    targets = make_targets(teacher.embed_photos(photos.photos)[1])
    recipe = replace(
        adapt_resolution_schedule(recipe, student), batch_size=min(recipe.batch_size, len(photos))
    )
    training_set = TrainingSet(photos, targets, targets.shape[1])
    task, batches = build_task(student, Distillation, recipe, Suppression("none"), training_set, seed)
    plan = prepare_training(task, batches, budget, device_config, directory, None)
    records = (teacher.trained_on, manifest.missing_record)
    return run_training(
        task,
        batches,
        plan,
        device_config,
        directory=directory,
        description="Distilling",
        inherited_records=records,
    )


def _choose_training_photos(
    teacher: Teacher, cached: CachedPhotos, budget: Budget, seed: int
) -> NDArray[np.intp]:
    """Return the photos that the teacher embeds within its part of the budget, without the holdout."""
    deadline = budget.start_time + budget.minutes * 60 * _TEACHER_TIME_FRACTION if budget.minutes else None
    indices, _ = embed_by_priority(teacher, cached.photos, deadline, _MIN_EMBEDDED_PHOTOS, seed)
    if len(indices) < len(cached):
        logger.warning(
            f"The teacher embedded {len(indices):,} of {len(cached):,} photos within its part of --minutes; "
            "the others are excluded. Its features are cached, so another run continues from there."
        )
    return indices[~_sample_holdout(cached.take(indices), seed)]


def _sample_holdout(cached: CachedPhotos, seed: int) -> NDArray[np.bool_]:
    """Choose whole groups, labelled ones first: only photos unseen by the student can validate it."""
    groups = np.unique(
        get_split_groups(cached.photos, group_duplicates(cached.fingerprints)), return_inverse=True
    )[1]
    group_sizes, is_labelled = np.bincount(groups), np.bincount(groups, cached.photos.is_labelled) > 0
    quota = min(_MAX_HOLDOUT_PHOTOS, round(_HOLDOUT_FRACTION * len(cached)))
    order = np.lexsort((np.random.default_rng([seed, 5]).random(len(group_sizes)), ~is_labelled))
    order = order[group_sizes[order] <= quota]
    return np.isin(groups, order[np.cumsum(group_sizes[order]) <= quota])
