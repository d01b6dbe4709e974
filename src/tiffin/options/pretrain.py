"""The options of `tiffin pretrain`."""

from dataclasses import KW_ONLY
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tiffin.options import common
from tiffin.options.schema import make_option
from tiffin.options.train import DEFAULT_STUDENT
from tiffin.outputs import PathLike

if TYPE_CHECKING:
    from tiffin.models.load import EncoderSource
    from tiffin.photos.find import PhotoSource
    from tiffin.pretraining.recipe import Recipe

SUPPRESSION_STRATEGIES = ("response", "low", "random", "image", "none")
DEFAULT_ALPHA, DEFAULT_LAMBDA = 0.2, 0.5
LAMBDA_RANGE = (0, 100)


def make_backbone_field(default_text: str) -> Any:
    help_text = f"The initial encoder. By default, {default_text}. {common.ENCODER_HELP}"
    return make_option(None, help_text, str, metavar="ENCODER")


class PretrainingOptions(common.TrainingOptions):
    """Shared by `pretrain` and the studies that run it."""

    _: KW_ONLY
    from_scratch: bool = make_option(False, "Use the backbone's architecture with random weights.", bool)
    teacher: "EncoderSource | None" = make_option(
        None, "The teacher of the distill method. By default, DINOv2-S.", str, metavar="ENCODER"
    )
    preset: str | None = make_option(
        None, "paper: section 4.1's recipe, from scratch. Other options override it.", str, choices=("paper",)
    )
    size: int | None = common.make_size_field()
    arch: str | None = common.make_arch_field()
    encoding: str | None = common.make_encoding_field()


class PretrainOptions(PretrainingOptions):
    photos: "PhotoSource" = common.make_photos_field()
    out: PathLike = common.make_out_field("run", is_required=True)
    method: str | None = make_option(
        None,
        "byol, simsiam, dino, barlow, vicreg, distill or supervised. By default, distill for a small "
        "pretrained convnet and byol otherwise.",
        str,
    )
    backbone: "EncoderSource | None" = make_backbone_field(
        f"{DEFAULT_STUDENT} for distill, and resnet18.a1_in1k for the other methods"
    )
    suppress: str | None = make_option(
        None,
        "Which cells of the feature map to mask: response (FeaSC), low, random, image or none. The default "
        "depends on the method.",
        str,
        choices=SUPPRESSION_STRATEGIES,
    )
    alpha: float = make_option(DEFAULT_ALPHA, "The fraction of cells to mask.", float, bounds=(0, 1))
    beta: float | None = make_option(
        None,
        "Epochs to ramp up to that fraction. By default, a fifth of the run.",
        float,
        bounds=(0, 100_000),
    )
    lambda_: float = make_option(
        DEFAULT_LAMBDA, "The weight of the suppressed loss term.", float, bounds=LAMBDA_RANGE
    )
    labels: "PhotoSource | None" = make_option(
        None, "A small labelled dataset for the kNN monitor. It is never trained on.", Path, metavar="DATASET"
    )
    accumulate: int | None = make_option(
        None, "Micro-batches per optimizer step. By default, the fewest that fit in memory.", int
    )
    recipe: "Recipe | None" = make_option(None, "Hyperparameters that replace the method's own.")
    keep_last: bool = make_option(
        False, "Save the last step's weights even if their kNN accuracy is below the initial weights'."
    )
