"""The options of `tiffin evaluate`, and those that it shares with `tiffin segment`."""

from collections.abc import Sequence
from dataclasses import KW_ONLY
from typing import TYPE_CHECKING, Any

from tiffin.errors import TiffinError, check_range
from tiffin.options import common
from tiffin.options.schema import make_option
from tiffin.outputs import PathLike
from tiffin.progress import logger

if TYPE_CHECKING:
    from tiffin.models.classifier import Classifier
    from tiffin.models.load import EncoderSource
    from tiffin.photos.find import PhotoSource

PROTOCOLS = ("knn", "linear", "sgd", "finetune")
"""The protocols that fit a classifier on an encoder."""
MODEL_PROTOCOL = "model"
"""Scores a finished classifier unchanged."""

Percentages = str | float | Sequence[float]


def make_against_field() -> Any:
    help_text = "Another encoder to score on the same split, as a baseline. May be repeated."
    return make_option(None, help_text, list[str], metavar="ENCODER")


def make_start_field(default: bool) -> Any:
    help_text = "Compare a pre-training run with its initial weights."
    return make_option(default, help_text, bool, flag="--start/--no-start")


class ScoringOptions(common.TrainingOptions):
    """For commands that score encoders on a labelled dataset."""

    _: KW_ONLY
    size: int | None = common.make_size_field()
    arch: str | None = common.make_arch_field()
    encoding: str | None = common.make_encoding_field()

    def __post_init__(self) -> None:
        super().__post_init__()
        check_range("--rate", self.rate, 0.001, 1000)


class EvaluateOptions(ScoringOptions):
    encoder: "EncoderSource | Classifier" = common.make_encoder_field()
    dataset: "PhotoSource" = common.make_dataset_field()
    out: PathLike | None = common.make_out_field("classifier")
    protocol: str | None = make_option(
        None,
        "knn, linear (a probe on the frozen encoder), sgd (the FeaSC paper's probe), finetune (slow, and the "
        "most accurate), or model (score a finished classifier unchanged). By default linear, or model for "
        "the output of `tiffin train`.",
        str,
        choices=(*PROTOCOLS, MODEL_PROTOCOL),
    )
    fractions: Percentages = make_option(
        100, "Percentages of the training labels to use, such as 10,20,50,100.", str, cli_default="100"
    )
    against: "EncoderSource | Classifier | Sequence[EncoderSource | Classifier] | None" = make_against_field()
    start: bool = make_start_field(True)
    augment: bool = make_option(False, "Train the linear probe further on crops and flips.", bool)
    target_accuracy: float = make_option(
        95.0, "Report the confidence threshold that gives this accuracy, in percent.", float, bounds=(10, 100)
    )
    preset: str | None = make_option(
        None, "paper: keep a published split unchanged, near-duplicates included.", str, choices=("paper",)
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.augment and self.protocol in ("knn", "sgd"):
            raise TiffinError(f"--augment requires --protocol linear; got --protocol {self.protocol}.")


def parse_percentages(fractions: Percentages) -> tuple[float, ...]:
    """Parse `--fractions`: a number, a sequence of numbers, or text such as "10,20,50%".

    Returns:
        The distinct percentages in ascending order. Whole ones are ints, so the result parses to itself.

    Raises:
        TiffinError: If a value is outside [1, 100], or the only value is 1.0, which usually means 100%.
    """
    import numpy as np

    items = fractions.split(",") if isinstance(fractions, str) else np.ravel(fractions).tolist()
    texts = [str(item).strip() for item in items]
    try:
        values = sorted({float(text.removesuffix("%")) for text in texts})
    except ValueError:
        values = []
    if not values or not all(1 <= value <= 100 for value in values):
        raise TiffinError(
            f"--fractions takes percentages from 1 to 100, such as 10,20,50,100; got {fractions!r}."
        )
    if values == [1] and not texts[0].endswith("%"):
        advice = 'is in percent: pass 100 for all the labels, or "1%" for one percent of them.'
        if "." in texts[0]:
            raise TiffinError(f"--fractions {texts[0]} is ambiguous. It {advice}")
        logger.warning(f"Using 1% of the labels. --fractions {advice}")
    return tuple(int(value) if value.is_integer() else value for value in values)
