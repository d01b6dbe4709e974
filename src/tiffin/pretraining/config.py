"""Resolve the options that the user left unset, and serialize the request that identifies a run."""

import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from tiffin.device import DeviceConfig
from tiffin.errors import TiffinError
from tiffin.models.encoder import Encoder
from tiffin.models.load import EncoderSource, get_source_name, load_encoder
from tiffin.options.pretrain import PretrainOptions
from tiffin.options.train import DEFAULT_STUDENT
from tiffin.outputs import REQUEST_FILE, read_json
from tiffin.photos.cache import cache_photos
from tiffin.photos.hashing import compute_dataset_digest
from tiffin.photos.photo_set import PhotoSet
from tiffin.pretraining.data import InputPhotos, compute_ordered_digest
from tiffin.pretraining.method import Method
from tiffin.pretraining.methods import get_method_type
from tiffin.pretraining.recipe import (
    DISTILL_RECIPE,
    FINETUNE_RECIPE,
    FULL_RESOLUTION,
    Recipe,
    make_paper_recipe,
)
from tiffin.pretraining.suppression import Suppression
from tiffin.progress import logger
from tiffin.training.plan import Budget

INITIAL_ENCODER_DIRECTORY = "start"
_DEFAULTS_VERSION = 2
_DEFAULT_MINUTES = 20.0
_PAPER_EPOCHS = 100
_PAPER_SIZE = 224
_CPU_SIZE = 128
_GPU_BATCH_SIZE = 256
_MIN_SIZE_AT_FULL_STRIDE = 96
_MAX_DEFAULT_STUDENT_PARAMETERS = 30_000_000


@dataclass(frozen=True)
class PretrainConfig:
    """The options of a run, with the defaults that apply to it.

    Attributes:
        format1_request: The request that release 0.1 stored in `options.out`, if any. Such a run keeps that
            release's defaults, so that the command that started it still resumes or returns it.
    """

    options: PretrainOptions
    budget: Budget
    format1_request: dict[str, Any] | None = None

    @staticmethod
    def from_options(options: PretrainOptions) -> "PretrainConfig":
        """Validate `options` and start the budget's clock."""
        method_type = None if options.method is None else get_method_type(options.method)
        if method_type and options.teacher is not None and not method_type.target_source.uses_teacher:
            raise TiffinError(f"--teacher applies to --method distill, not to {options.method}.")
        if options.epochs is options.steps is options.minutes is None:
            budget = Budget(epochs=_PAPER_EPOCHS) if options.preset else Budget(minutes=_DEFAULT_MINUTES)
        else:
            budget = Budget(options.epochs, options.steps, options.minutes)
        request_path = Path(options.out).expanduser() / REQUEST_FILE
        stored = read_json(request_path) if request_path.is_file() else None
        return PretrainConfig(options, budget, None if stored is None or "defaults" in stored else stored)

    @property
    def from_scratch(self) -> bool:
        return self.options.from_scratch or self.options.preset is not None

    @property
    def backbone(self) -> EncoderSource:
        if self.options.backbone is not None:
            return self.options.backbone
        if self.from_scratch:
            return "resnet50" if self.options.preset else "resnet18"
        is_distilled = self.options.method in (None, "distill") and not self.format1_request
        return DEFAULT_STUDENT if is_distilled else "resnet18.a1_in1k"

    def to_json(self) -> dict[str, Any]:
        """Return the options that determine the result, under their stored keys."""
        options = self.options
        return {
            "backbone": get_source_name(self.backbone),
            "from_scratch": self.from_scratch,
            "arch": options.arch,
            "method": options.method,
            "teacher": None if options.teacher is None else get_source_name(options.teacher),
            "preset": options.preset,
            "size": options.size,
            "batch_size": options.batch_size,
            "accumulate": options.accumulate,
            "rate": None if options.rate == 1 else options.rate,
            "recipe": options.recipe and options.recipe.to_json(),
            "seed": options.seed,
            "keep_last": options.keep_last,
            "suppress": self._requested_strategy,
            "alpha": options.alpha,
            "beta": options.beta,
            "lambda": options.lambda_,
            "epochs": self.budget.epochs,
            "steps": self.budget.steps,
            "minutes": self.budget.minutes,
        }

    def make_request(self, inputs: InputPhotos | None = None) -> dict[str, Any]:
        """Return the content of `request.json`, which must be equal for a run to be resumed or reused."""
        request, labelled = self.to_json(), inputs.labelled if inputs else None
        if self.format1_request:
            request["rate"] = self.options.rate if self.format1_request.get("rate") else request["rate"]
            return request | {"labels": labelled and compute_dataset_digest(labelled)}
        # Local weights are identified by content, so that their path may change.
        for key, source in (("backbone", self.backbone), ("teacher", self.options.teacher)):
            if source is not None and is_local_source(source):
                request[key] = "local weights"
        return request | {
            "labels": labelled and compute_ordered_digest(labelled),
            "defaults": _DEFAULTS_VERSION,
        }

    def choose_size(self, photos: PhotoSet, device_config: DeviceConfig) -> int:
        """Return the device's default input size, limited to the photos' median shorter side."""
        if self.options.size or self.options.preset:
            return self.options.size or _PAPER_SIZE
        max_size = _PAPER_SIZE if device_config.is_cuda else _CPU_SIZE
        sample = cache_photos(photos.take(np.arange(0, len(photos), len(photos) // 64 + 1)), max_size)
        return max(32, int(np.median(sample.shapes.min(axis=1))) // 32 * 32)

    def load_initial_encoder(self, size: int) -> Encoder:
        return load_encoder(
            self.backbone,
            size=size,
            from_scratch=self.from_scratch,
            arch=self.options.arch,
            output_stride=choose_output_stride(size),
            seed=self.options.seed,
        )

    def choose_method(self, encoder: Encoder) -> str:
        """Default to distillation where the teacher is surely better: for a small supervised convnet."""
        if self.options.method or self.options.teacher:
            return self.options.method or "distill"
        is_small = sum(weight.numel() for weight in encoder.parameters()) <= _MAX_DEFAULT_STUDENT_PARAMETERS
        is_supervised_convnet = not encoder.backbone.pretrained_cfg.get("fixed_input_size") and not any(
            family in encoder.name for family in ("dino", "clip")
        )
        return "distill" if encoder.pretrained and is_small and is_supervised_convnet else "byol"

    def choose_recipe(self, method_type: type[Method], encoder: Encoder) -> Recipe:
        options, recipe = self.options, self.options.recipe
        if recipe is None:
            recipe = method_type.from_pretrained if encoder.pretrained else method_type.from_scratch
            if self.format1_request and recipe is DISTILL_RECIPE:
                recipe = FINETUNE_RECIPE
            if options.preset:
                recipe = make_paper_recipe(recipe)
            if options.size and not self.budget.minutes:  # The user specified the exact workload.
                recipe = replace(recipe, resolution_schedule=FULL_RESOLUTION)
        recipe = adapt_resolution_schedule(recipe, encoder)
        if recipe.mixup and not method_type.target_source.uses_teacher:
            raise TiffinError(
                f"A recipe with mixup needs a teacher's features, which {method_type.__name__} lacks."
            )
        if not _is_size_flexible(encoder) and any(view.scale != 1 for view in recipe.views):
            raise TiffinError(
                f"{method_type.__name__} needs views of several sizes, and {encoder.architecture} accepts "
                "only one; choose another --method or --backbone."
            )
        return recipe.scale_learning_rates(options.rate)

    def choose_suppression(self, method_type: type[Method], encoder: Encoder) -> Suppression:
        """Raises TiffinError if suppression was requested and would mask no cell of the feature map."""
        options = self.options
        strategy = self._requested_strategy or method_type.default_suppression
        suppression = Suppression(strategy, options.alpha, options.beta, options.lambda_)
        height, width = encoder.map_shape[1:]
        if self.format1_request or not suppression.is_ineffective(height * width):
            return suppression
        cause = (
            f"{encoder.architecture} has a {height} × {width} feature map at {encoder.size} px, of which "
            f"--alpha {options.alpha:g} masks no cell"
        )
        if self._requested_strategy:
            raise TiffinError(f"{cause}; use --suppress none, or another --size, --alpha or --backbone.")
        logger.warning(f"Suppression is off: {cause}.")
        return replace(suppression, strategy="none")

    def choose_batch_size(self, recipe: Recipe, photo_count: int, device_config: DeviceConfig) -> int:
        default = _GPU_BATCH_SIZE if device_config.is_cuda and not self.options.preset else recipe.batch_size
        return min(self.options.batch_size or default, photo_count)

    def choose_online_targets(self, device_config: DeviceConfig) -> bool:
        """On a CPU, running a teacher on every batch would take several times as long as the step itself."""
        return device_config.is_cuda

    @property
    def _requested_strategy(self) -> str | None:
        return self.options.suppress or ("response" if self.options.preset or self.format1_request else None)


def choose_output_stride(size: int) -> int | None:
    """At a stride of 32, a 64 px view has a 2 × 2 feature map, which is too coarse to suppress."""
    return 16 if size < _MIN_SIZE_AT_FULL_STRIDE else None


def adapt_resolution_schedule(recipe: Recipe, encoder: Encoder) -> Recipe:
    """Return `recipe`, without progressive resolution if `encoder` accepts only one input size."""
    return recipe if _is_size_flexible(encoder) else replace(recipe, resolution_schedule=FULL_RESOLUTION)


def is_local_source(source: EncoderSource) -> bool:
    """Return whether `source` is an object or a path, whose weights can change, rather than a timm name."""
    return isinstance(source, Encoder) or Path(os.fspath(source)).expanduser().exists()


def _is_size_flexible(encoder: Encoder) -> bool:
    is_fixed_size = encoder.backbone.pretrained_cfg.get("fixed_input_size")
    return not is_fixed_size or "dynamic_img_size" in encoder.model_args
