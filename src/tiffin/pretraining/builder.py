"""Build a run from its config and photos: load the networks, cache, split, and create the task."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from tiffin.device import DeviceConfig
from tiffin.models.encoder import Encoder
from tiffin.models.load import load_encoder
from tiffin.outputs import FORMAT_VERSION, read_json, write_json
from tiffin.photos.batches import Batches
from tiffin.photos.cache import cache_photos
from tiffin.photos.hashing import compute_dataset_digest, hash_text
from tiffin.photos.photo_set import PhotoSet
from tiffin.photos.transforms import get_train_short_side
from tiffin.photos.views import RandomViews
from tiffin.pretraining.config import INITIAL_ENCODER_DIRECTORY, PretrainConfig, is_local_source
from tiffin.pretraining.data import InputPhotos, MonitorSet, check_photo_count, split_training_photos
from tiffin.pretraining.method import Method
from tiffin.pretraining.methods import METHODS
from tiffin.pretraining.recipe import Recipe
from tiffin.pretraining.suppression import Suppression
from tiffin.pretraining.targets import TargetContext, TargetSource, TrainingSet
from tiffin.pretraining.task import PretrainingTask
from tiffin.progress import logger
from tiffin.training.identity import check_inputs_unchanged, compute_input_identity, compute_weights_digest
from tiffin.training.manifest import open_manifest
from tiffin.training.provenance import Record

CHOICES_FILE = "choices.json"


@dataclass(frozen=True)
class Run:
    """Everything that training needs.

    Attributes:
        photos: The training photos.
        monitor_set: The candidates for the monitor's sample.
        inherited_records: The training records of the teacher, and of photos that went missing.
    """

    config: PretrainConfig
    device_config: DeviceConfig
    method_name: str
    teacher_name: str | None
    task: PretrainingTask
    batches: Batches
    photos: PhotoSet
    monitor_set: MonitorSet
    inherited_records: tuple[Record, ...]


def read_choices(directory: Path) -> dict[str, Any]:
    """Return the hardware-dependent choices of the run in `directory`, which a resumed run keeps."""
    return read_json(directory / CHOICES_FILE) if (directory / CHOICES_FILE).exists() else {}


def build_run(
    config: PretrainConfig, inputs: InputPhotos, device_config: DeviceConfig, directory: Path
) -> Run:
    """Build a new run in `directory`, or rebuild the interrupted one that it holds.

    Raises:
        TiffinError: If the options don't suit the encoder or the photos, or if the inputs changed.
    """
    seed = config.options.seed
    choices = read_choices(directory)
    size = choices.get("size") or config.choose_size(inputs.photos, device_config)
    use_online_targets = choices.get(
        "online_targets", not choices and config.choose_online_targets(device_config)
    )
    encoder, method_name, source = _load_networks(config, size, device_config, use_online_targets)
    method_type = METHODS[method_name]
    recipe = config.choose_recipe(method_type, encoder)
    suppression = config.choose_suppression(method_type, encoder)
    logger.info(
        f"Pre-training {encoder.name} from {'its own weights' if encoder.pretrained else 'scratch'} with "
        f"{method_name}{f' from {source.teacher.name}' if source.teacher else ''}, suppression "
        f"{suppression.strategy}, at {size} px on {device_config}."
    )

    cached = cache_photos(inputs.photos, get_train_short_side(size))
    check_photo_count(cached.photos)
    weight_digests = _compute_weight_digests(config, encoder, source)
    _check_format1_backbone(config, encoder, directory)
    identity = compute_input_identity(cached.photos, use_annotations=source.uses_labels)
    manifest = open_manifest(directory, cached, replace(identity, shared_digests=weight_digests))

    indices, monitor_set = split_training_photos(
        manifest, inputs.labelled, needs_holdout=source.needs_holdout, seed=seed
    )
    training_set = source.prepare_training_set(manifest, indices, directory)
    photo_count = len(training_set.photos)
    batch_size = choices.get("batch_size") or config.choose_batch_size(recipe, photo_count, device_config)
    choices = {"format": FORMAT_VERSION, "size": size, "batch_size": batch_size}
    choices |= {
        "online_targets": use_online_targets,
        "inputs": _compute_photo_digests(inputs.photos) | weight_digests,
    }
    write_json(directory / CHOICES_FILE, choices)

    recipe = replace(recipe, batch_size=batch_size)
    task, batches = build_task(encoder, method_type, recipe, suppression, training_set, seed)
    return Run(
        config,
        device_config,
        method_name,
        teacher_name=source.teacher.name if source.teacher else None,
        task=task,
        batches=batches,
        photos=training_set.photos.photos,
        monitor_set=monitor_set,
        inherited_records=(manifest.missing_record, source.teacher.trained_on if source.teacher else None),
    )


def build_task(
    encoder: Encoder,
    method_type: type[Method],
    recipe: Recipe,
    suppression: Suppression,
    training_set: TrainingSet,
    seed: int,
) -> tuple[PretrainingTask, Batches]:
    """Create the heads and the task around `encoder`, and its batches of `recipe.batch_size` photos."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        method = method_type(encoder, training_set.target_dim)
    views = RandomViews(
        training_set.photos,
        recipe.views,
        encoder.size,
        targets=() if training_set.targets is None else (training_set.targets,),
        resolution_schedule=recipe.resolution_schedule,
        size_multiple=_get_size_multiple(encoder),
    )
    task = PretrainingTask(encoder, method, recipe, suppression, training_set.target_model)
    return task, Batches(views, len(training_set.photos), recipe.batch_size, seed)


def check_finished_run(
    config: PretrainConfig, inputs: InputPhotos, device_config: DeviceConfig, directory: Path
) -> None:
    """Raise InputsChangedError unless the finished run in `directory` had these photos and weights."""
    choices = read_choices(directory)
    if not choices:
        return
    if "inputs" not in choices:
        current = {"photos": compute_dataset_digest(inputs.photos)}
        check_inputs_unchanged({"photos": choices["photos"]}, current, directory)
        if is_local_source(config.backbone):
            _check_format1_backbone(config, config.load_initial_encoder(choices["size"]), directory)
        return
    digests = _compute_photo_digests(inputs.photos)
    if choices["inputs"].keys() - digests.keys():
        encoder, _, source = _load_networks(config, choices["size"], device_config)
        digests |= _compute_weight_digests(config, encoder, source)
    check_inputs_unchanged(choices["inputs"], digests, directory)


def _load_networks(
    config: PretrainConfig, size: int, device_config: DeviceConfig, use_online_targets: bool = False
) -> tuple[Encoder, str, TargetSource]:
    encoder = config.load_initial_encoder(size)
    method_name = config.choose_method(encoder)
    context = TargetContext(config.options, size, config.budget.minutes, device_config, use_online_targets)
    return encoder, method_name, METHODS[method_name].target_source(context)


def _compute_photo_digests(photos: PhotoSet) -> dict[str, str]:
    # Labels count for every method, since they select the monitor's photos and may select the weights.
    return compute_input_identity(photos, use_annotations=True).digests


def _compute_weight_digests(config: PretrainConfig, encoder: Encoder, source: TargetSource) -> dict[str, str]:
    """Hash the local weights. The request identifies published ones by name."""
    digests = {}
    if is_local_source(config.backbone):
        shapes = [tuple(weight.shape) for weight in encoder.parameters()]
        digests["backbone"] = (
            f"{hash_text(repr(shapes)):016x}" if config.from_scratch else compute_weights_digest(encoder)
        )
    if source.teacher and config.options.teacher is not None and is_local_source(config.options.teacher):
        digests["teacher"] = source.teacher.digest
    return digests


def _check_format1_backbone(config: PretrainConfig, encoder: Encoder, directory: Path) -> None:
    """Release 0.1 stored no digest of the initial weights, but it did store the weights."""
    initial_directory = directory / INITIAL_ENCODER_DIRECTORY
    if config.format1_request and not config.from_scratch and initial_directory.exists():
        stored, current = (
            {"backbone": compute_weights_digest(network)}
            for network in (load_encoder(initial_directory), encoder)
        )
        check_inputs_unchanged(stored, current, directory)


def _get_size_multiple(encoder: Encoder) -> int:
    patch_size = getattr(getattr(encoder.backbone, "patch_embed", None), "patch_size", None)
    return int(np.max(patch_size)) if patch_size else 16
