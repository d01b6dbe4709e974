"""The options of the FeaSC paper's studies."""

from collections.abc import Collection, Sequence
from dataclasses import KW_ONLY
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tiffin.errors import TiffinError, check_choice, check_range
from tiffin.options import common
from tiffin.options.evaluate import Percentages
from tiffin.options.pretrain import LAMBDA_RANGE, PretrainingOptions, make_backbone_field
from tiffin.options.schema import make_argument, make_option
from tiffin.outputs import PathLike

if TYPE_CHECKING:
    from tiffin.models.load import EncoderSource
    from tiffin.photos.find import PhotoSource

Names = str | Sequence[str]
"""A sequence, or comma-separated text."""


def _make_out_field(cli_default: str) -> Any:
    return make_option("study", "The output directory.", Path, cli_default=Path(cli_default), metavar="DIR")


def _make_list_field(default: str, description: str) -> Any:
    return make_option(default, f"{description}, separated by commas.", str)


def _make_method_field() -> Any:
    return make_option("byol", "The method that suppression is added to.", str)


def _make_protocols_field(default: str) -> Any:
    return _make_list_field(default, "The evaluation protocols")


def _make_fractions_field(default: str) -> Any:
    return _make_list_field(default, "Percentages of the training labels")


class ArmStudyOptions(PretrainingOptions):
    """For the studies that pre-train several arms. The budget applies to each run."""

    inputs: "Sequence[PhotoSource]" = make_argument(
        "The photos to pre-train on, then the datasets to score on. By default, PHOTOS is scored.",
        list[Path],
        metavar="PHOTOS [DATASET]...",
        is_variadic=True,
    )
    out: PathLike = _make_out_field("study")
    backbone: "EncoderSource | None" = make_backbone_field("ResNet-18 from scratch")
    seeds: int = make_option(3, "Runs per arm, with consecutive seeds from --seed.", int, bounds=(1, 100))
    tune_epochs: int | None = make_option(
        None, "Epochs of each fine-tuning or segmentation training.", int, bounds=(1, common.MAX_EPOCHS)
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.inputs:
            raise TiffinError("The study needs PHOTOS to pre-train on.")


class SuppressionOptions(ArmStudyOptions):
    out: PathLike = _make_out_field("suppression")
    method: str = _make_method_field()
    strategies: Names = _make_list_field("low,random,response", "The strategies to compare with none")
    protocols: Names = _make_protocols_field("linear,sgd")
    fractions: Percentages = _make_fractions_field("10,100")


class LambdaOptions(ArmStudyOptions):
    out: PathLike = _make_out_field("lambda")
    method: str = _make_method_field()
    lambdas: str | Sequence[float] = _make_list_field("0.25,0.5,1,2", "The loss weights to compare with 0")
    protocols: Names = _make_protocols_field("linear,sgd")
    fractions: Percentages = _make_fractions_field("10,100")


class MethodStudyOptions(ArmStudyOptions):
    _: KW_ONLY
    methods: Names = _make_list_field("supervised,byol,simsiam", "The methods to run with and without FeaSC")
    published: "Sequence[EncoderSource] | None" = make_option(
        None, "An encoder to score without pre-training it. May be repeated.", list[str], metavar="ENCODER"
    )


class RecognitionOptions(MethodStudyOptions):
    out: PathLike = _make_out_field("recognition")
    protocols: Names = _make_protocols_field("linear,sgd,finetune")
    fractions: Percentages = _make_fractions_field("10,20,50,100")


class SegmentationOptions(MethodStudyOptions):
    out: PathLike = _make_out_field("segmentation")
    heads: Names = _make_list_field("fcn,deeplabv3", "The segmentation heads")
    protocols: Names = _make_protocols_field("head,finetune")


class CostOptions(common.DeviceOptions):
    out: PathLike | None = common.make_out_field("cost")
    method: str = _make_method_field()
    backbone: str = make_option("resnet50", "A timm architecture.", str)
    size: int = make_option(224, "The input size, in pixels.", int, bounds=common.SIZE_RANGE)
    batch_size: int = make_option(16, "Photos per optimizer step.", int, bounds=(2, 65_536))
    rounds: int = make_option(10, "Timed steps per strategy.", int, bounds=(1, 10_000))
    seed: int = common.make_seed_field()


def parse_names(flag: str, names: Names, choices: Collection[str]) -> list[str]:
    """Return the distinct `names` in order. Raises TiffinError if there are none, or one isn't a choice."""
    items = [name.strip() for name in (names.split(",") if isinstance(names, str) else names)]
    for name in items or [""]:
        check_choice(flag, name, choices)
    return list(dict.fromkeys(items))


def parse_lambdas(lambdas: str | Sequence[float]) -> list[float]:
    """Return the distinct positive weights in ascending order. Raises TiffinError if one is invalid."""
    try:
        weights = {float(item) for item in (lambdas.split(",") if isinstance(lambdas, str) else lambdas)}
    except ValueError:
        raise TiffinError(f"--lambdas takes comma-separated numbers; got {lambdas!r}.") from None
    for weight in weights:
        check_range("--lambdas", weight, *LAMBDA_RANGE)
    return sorted(weights - {0})
