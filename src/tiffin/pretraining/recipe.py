"""A method's training hyperparameters: augmentations, optimizer and schedules."""

from dataclasses import dataclass, replace
from typing import Any

from tiffin.optim.param_groups import OptimizerKind
from tiffin.photos.transforms import CROP_AND_FLIP, SIMSIAM_VIEWS, AugmentationConfig

REFERENCE_BATCH_SIZE = 128

WEAK_AUGMENTATION = AugmentationConfig(
    area=(0.3, 1.0), jitter=0.8, jitter_strengths=(0.4, 0.4, 0.2, 0.1), grayscale=0.1
)
FULL_RESOLUTION = ((0.0, 1.0),)
PROGRESSIVE_RESOLUTION = ((0.0, 0.5), (0.4, 0.75), (0.85, 1.0))


@dataclass(frozen=True)
class Recipe:
    """Training hyperparameters. Durations are fractions of the run.

    Args:
        views: The augmentation of each view of a photo.
        learning_rate: The encoder's peak learning rate, at a batch size of `REFERENCE_BATCH_SIZE`.
        head_learning_rate: The same for the projector and the predictor.
        layerwise: Whether `learning_rate` multiplies fine-tuning's per-layer learning rates.
        weight_decay: Applies to weight matrices and kernels.
        optimizer: "adamw" or "sgd".
        momentum: SGD's momentum, or AdamW's first beta.
        max_grad_norm: The threshold for gradient clipping.
        warmup: The duration of the linear learning-rate warmup.
        head_only_fraction: How long the new heads train before the encoder receives gradients.
        freeze_batch_norm: Whether the encoder's BatchNorm layers use and keep their running statistics.
        frozen_stage_fraction: The fraction of the encoder's stages, from the input, that never train.
        ema_momentum: The target network's initial momentum, which rises to 1.
        resolution_schedule: (start, scale) pairs: from `start` on, views are `scale` times the input size.
        max_full_rate_epochs: In a longer run, the encoder's learning rate is inversely proportional to the
            number of epochs.
        batch_size: The default batch size on a CPU.
        mixup: The probability of blending a photo, and its teacher features, with the next in the batch.
        fit_projector: Whether the projector is fitted to the initial encoder's features before the first
            step. `head_learning_rate` is then relative to the root mean square of its weights.
    """

    views: tuple[AugmentationConfig, ...]
    learning_rate: float
    head_learning_rate: float
    layerwise: bool = False
    weight_decay: float = 0.05
    optimizer: OptimizerKind = "adamw"
    momentum: float = 0.9
    max_grad_norm: float | None = None
    warmup: float = 0.05
    head_only_fraction: float = 0.0
    freeze_batch_norm: bool = False
    frozen_stage_fraction: float = 0.0
    ema_momentum: float = 0.99
    resolution_schedule: tuple[tuple[float, float], ...] = FULL_RESOLUTION
    max_full_rate_epochs: float | None = None
    batch_size: int = 64
    mixup: float = 0.0
    fit_projector: bool = False

    @property
    def lr_scale(self) -> float:
        """The learning rates' multiplier: linear in the batch size for SGD, its square root for AdamW."""
        return float((self.batch_size / REFERENCE_BATCH_SIZE) ** (1 if self.optimizer == "sgd" else 0.5))

    def scale_learning_rates(self, factor: float) -> "Recipe":
        return replace(
            self,
            learning_rate=self.learning_rate * factor,
            head_learning_rate=self.head_learning_rate * factor,
        )

    def to_json(self) -> dict[str, Any]:
        """Return the form stored in `request.json` and `result.json`."""
        # Keys added after release 0.1 are omitted at their defaults, so that its requests compare equal.
        added = {"mixup": self.mixup, "fit_projector": self.fit_projector}
        return {key: value for key, value in added.items() if value} | {
            "views": [_serialize_view(view) for view in self.views],
            "rate": self.learning_rate,
            "head_rate": self.head_learning_rate,
            "relative": self.layerwise,
            "decay": self.weight_decay,
            "optimiser": self.optimizer,
            "momentum": self.momentum,
            "clip": self.max_grad_norm,
            "warm_up": self.warmup,
            "heads_first": self.head_only_fraction,
            "frozen_statistics": self.freeze_batch_norm,
            "frozen_layers": self.frozen_stage_fraction,
            "target_momentum": self.ema_momentum,
            "growth": self.resolution_schedule,
            "most_passes": self.max_full_rate_epochs,
            "batch_size": self.batch_size,
        }


# Self-supervision has no external signal to repair a pretrained encoder with, so its updates are small.
CONTINUED_SSL_RECIPE = Recipe(
    (CROP_AND_FLIP,) * 2,
    learning_rate=0.17,
    head_learning_rate=1e-3,
    layerwise=True,
    head_only_fraction=0.05,
    freeze_batch_norm=True,
    frozen_stage_fraction=0.6,
    resolution_schedule=((0.0, 0.75),),
    max_full_rate_epochs=40,
)

# For a pretrained encoder with labels.
FINETUNE_RECIPE = Recipe(
    (CROP_AND_FLIP,),
    learning_rate=1.4,
    head_learning_rate=2e-3,
    layerwise=True,
    resolution_schedule=((0.0, 0.75), (0.75, 1.0)),
)

DISTILL_RECIPE = Recipe(
    (AugmentationConfig(area=(0.25, 1.0)),),
    learning_rate=2.0,
    head_learning_rate=0.02,
    layerwise=True,
    frozen_stage_fraction=0.45,
    resolution_schedule=((0.0, 0.83), (0.75, 1.0)),
    batch_size=32,
    mixup=0.3,
    fit_projector=True,
)


def make_paper_recipe(recipe: Recipe) -> Recipe:
    """Return section 4.1's recipe. A method that doesn't use two views keeps those of `recipe`."""
    batch_size = 512
    learning_rate = 0.5 * REFERENCE_BATCH_SIZE / batch_size
    return Recipe(
        SIMSIAM_VIEWS if len(recipe.views) == len(SIMSIAM_VIEWS) else recipe.views,
        learning_rate=learning_rate,
        head_learning_rate=learning_rate,
        weight_decay=1e-4,
        optimizer="sgd",
        momentum=0.5,
        warmup=0.2,
        ema_momentum=0.996,
        batch_size=batch_size,
    )


def _serialize_view(view: AugmentationConfig) -> dict[str, Any]:
    return {
        "area": view.area,
        "jitter": view.jitter,
        "jitter_strengths": view.jitter_strengths,
        "grey": view.grayscale,
        "blur": view.blur,
        "solarise": view.solarize,
        "scale": view.scale,
    }
