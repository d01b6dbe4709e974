"""Decide from the monitor's checks whether a run improved its encoder, and which weights to keep."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from tiffin.intervals import compute_paired_interval
from tiffin.metrics.verdict import Outcome, Verdict
from tiffin.serialization import Schema


@dataclass(frozen=True)
class Check:
    """The monitor's measurements at one step. `knn` is top-1 accuracy in percent, or None without labels."""

    step: int
    spread: float
    rank: float
    knn: float | None

    def __str__(self) -> str:
        accuracy = "" if self.knn is None else f"kNN {self.knn:.1f}%, "
        return f"Step {self.step:,}: {accuracy}spread {self.spread:.2f}, effective rank {self.rank:.0f}."


class PretrainVerdict(Verdict):
    """The last step against the first: "worse" is any drop in kNN accuracy, "better" a significant gain."""

    kept_step: int
    """The step whose weights were saved."""

    def __new__(cls, text: str, outcome: Outcome = "unverified", kept_step: int = 0) -> Self:
        verdict = super().__new__(cls, text, outcome)
        verdict.kept_step = kept_step
        return verdict


CHECK_SCHEMA = Schema(Check, {"step": "step", "spread": "spread", "rank": "rank", "knn": "knn"})
VERDICT_SCHEMA = Schema(PretrainVerdict, {"outcome": "outcome", "kept_step": "kept_step", "text": "text"})


def compare_checks(
    checks: Sequence[Check], is_correct: Sequence[NDArray[np.bool_]], class_count: int, keep_last: bool
) -> PretrainVerdict:
    """Compare the last check with the first.

    Args:
        checks: The checks, in order.
        is_correct: For each check, which photos kNN classified correctly. Empty without labels.
        class_count: The number of their classes. A small sample has only some of the dataset's.
        keep_last: Whether to keep the last step's weights even if accuracy dropped.
    """
    last_step = checks[-1].step
    if not is_correct:
        text = (
            "Unverified: without labels, the encoder's accuracy can't be measured. Score it with "
            "`tiffin evaluate`, or train with --labels."
        )
        return PretrainVerdict(text, "unverified", last_step)
    initial, final = is_correct[0], is_correct[-1]
    gain = compute_paired_interval(final, initial)
    change = (
        f"kNN accuracy on {len(final):,} photos of {class_count} classes went from {initial.mean():.1%} to "
        f"{final.mean():.1%} ({gain.value:+.1f} points, 95% interval {gain.low:+.1f} to {gain.high:+.1f})."
    )
    if gain.low > 0:
        return PretrainVerdict(f"The encoder got better: {change}", "better", last_step)
    if gain.value >= 0:
        return PretrainVerdict(f"No significant change: {change}", "unclear", last_step)
    text = f"The run ended worse than it started: {change}"
    if keep_last:
        return PretrainVerdict(text, "worse", last_step)
    best = max(checks, key=lambda check: check.knn or 0)
    origin = f"step {best.step:,}, at {best.knn:.1f}%" if best.step else "the initial weights"
    return PretrainVerdict(f"{text} The saved encoder is its best checkpoint: {origin}.", "worse", best.step)
