"""The linear probe: logistic regression on standardized features, with a cross-validated L2 penalty."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from tiffin.metrics.calibration import fit_temperature
from tiffin.photos.folds import Fold, make_cross_validation_folds

# Strongest first: each fit is warm-started from the previous one, and the sweep stops past the optimum.
PENALTIES = tuple(10 ** (-step / 2) for step in range(-2, 13))
_DEFAULT_PENALTY = 0.1
# Added to each feature's variance, relative to the mean variance.
_FLOOR_PHOTOS_PER_CLASS, _VARIANCE_FLOORS = (10, 20), (1.0, 1e-3)
_LOGITS_PER_CHUNK = 2**24


@dataclass(frozen=True)
class Probe:
    """A fitted probe. Standardization and temperature are folded into the (C, D) `weight` and (C,) `bias`."""

    weight: NDArray[np.float32]
    bias: NDArray[np.float32]
    penalty: float
    validation_top1: float | None

    def compute_logits(self, features: NDArray[np.floating]) -> NDArray[np.float32]:
        """Return the calibrated (N, C) logits of (N, D) `features`."""
        return np.asarray(features, dtype=np.float32) @ self.weight.T + self.bias


def predict_with_probe(
    train_features: NDArray[np.floating],
    train_labels: NDArray[np.integer],
    query_features: NDArray[np.floating],
    class_count: int,
    seed: int = 0,
) -> NDArray[np.float32]:
    """Fit a probe by cross-validation, and return the (Q, class_count) logits of `query_features`."""
    indices = np.arange(len(train_labels))
    folds = make_cross_validation_folds(train_labels, indices, None, seed)
    return fit_probe(train_features, train_labels, class_count, folds, indices).compute_logits(query_features)


def fit_probe(
    features: NDArray[np.floating],
    labels: NDArray[np.integer],
    class_count: int,
    folds: Sequence[Fold],
    train: NDArray[np.intp],
    device: torch.device | None = None,
    penalties: Sequence[float] = PENALTIES,
) -> Probe:
    """Select the penalty and the temperature on `folds`, then fit on `train`.

    Args:
        features: (N, D) features.
        labels: (N,) class indices.
        class_count: The number of classes.
        folds: Validation folds, whose training indices are subsets of `train`. Without any, the penalty is
            a default and the temperature is 1.
        train: The sorted indices of the training photos.
        device: The device to solve on.
        penalties: The candidates, in descending order. A single one is used even without folds.
    """
    # With few photos, a rarely active feature's variance is underestimated. Dividing by it would amplify that
    # feature on new photos, which lowers the accuracy and inflates the confidence.
    variance_floor = float(np.interp(len(train) / class_count, _FLOOR_PHOTOS_PER_CLASS, _VARIANCE_FLOORS))
    basis = _PrincipalBasis(
        torch.as_tensor(features[train], dtype=torch.float32, device=device), variance_floor
    )
    targets = torch.as_tensor(labels[train], dtype=torch.int64, device=device)
    default_penalty = penalties[0] if len(penalties) == 1 else _DEFAULT_PENALTY
    best = _Trial(default_penalty, torch.zeros(len(basis.variances), class_count, device=device))
    if folds:
        validation_points = [basis.project(features[fold.validation]) for fold in folds]
        validation_labels = np.concatenate([labels[fold.validation] for fold in folds])
        solutions = [best.solution] * len(folds)
        for penalty in penalties:
            solutions = [
                _minimize_loss(basis, targets, penalty, solution, np.searchsorted(train, fold.train))
                for solution, fold in zip(solutions, folds, strict=True)
            ]
            logits = torch.cat(list(map(torch.matmul, validation_points, solutions))).cpu().numpy()
            temperature, loss = fit_temperature(logits, validation_labels)
            if loss < 0.999 * best.loss:
                top1 = float((logits.argmax(1) == validation_labels).mean() * 100)
                best = _Trial(penalty, solutions[0], temperature, loss, top1)
            elif penalty < best.penalty / 5:
                break
    solution = _minimize_loss(basis, targets, best.penalty, best.solution)
    weight, bias = basis.convert_to_feature_space(solution / best.temperature)
    return Probe(weight.cpu().numpy(), bias.cpu().numpy(), best.penalty, best.top1)


class _Trial(NamedTuple):
    penalty: float
    solution: Tensor
    temperature: float = 1.0
    loss: float = np.inf
    top1: float | None = None


class _PrincipalBasis:
    """Standardized features rotated onto their principal axes, with a last column of ones for the bias.

    The rotation preserves the model and its penalty, but makes the Hessian nearly diagonal, which saves most
    of the solver's iterations.
    """

    def __init__(self, features: Tensor, variance_floor: float) -> None:
        variance, self._mean = torch.var_mean(features, 0, correction=0)
        self._std = (variance + variance_floor * variance.mean()).sqrt().clamp_min(1e-30)
        standardized = features.sub_(self._mean).div_(self._std)
        count, dimension = standardized.shape
        if count < dimension:
            _, singular_values, rotation = torch.linalg.svd(standardized.cpu().double(), full_matrices=False)
            variances, rotation = singular_values**2 / count, rotation.T
        else:
            variances, rotation = torch.linalg.eigh((standardized.T @ standardized / count).cpu().double())
        self._rotation = rotation.float().to(features.device)
        self.variances = torch.cat([variances.float().clamp_min(0), torch.ones(1)]).to(features.device)
        self.points = standardized @ torch.nn.functional.pad(self._rotation, (0, 1))
        self.points[:, -1] = 1

    def project(self, features: NDArray[np.floating]) -> Tensor:
        standardized = (torch.as_tensor(features).to(self._mean) - self._mean) / self._std
        return torch.nn.functional.pad(standardized @ self._rotation, (0, 1), value=1)

    def convert_to_feature_space(self, solution: Tensor) -> tuple[Tensor, Tensor]:
        weight = (self._rotation @ solution[:-1]).T / self._std
        return weight.contiguous(), solution[-1] - weight @ self._mean


def _minimize_loss(
    basis: _PrincipalBasis,
    targets: Tensor,
    penalty: float,
    initial_solution: Tensor,
    indices: NDArray[np.intp] | None = None,
) -> Tensor:
    """Minimize mean cross-entropy + penalty / 2 × |weights|² by diagonally preconditioned L-BFGS."""
    class_count = initial_solution.shape[1]
    points, targets = (
        (basis.points, targets) if indices is None else (basis.points[indices], targets[indices])
    )
    penalties = torch.full_like(basis.variances, penalty).unsqueeze(1)
    penalties[-1] = 1e-6  # Keeps the bias of a class without photos finite.
    preconditioner = (basis.variances.unsqueeze(1) * 0.5 / class_count + penalties).rsqrt()
    scaled_solution = initial_solution / preconditioner
    chunk_size = max(1, _LOGITS_PER_CHUNK // class_count)

    def compute_loss_and_gradient() -> Tensor:
        solution = scaled_solution * preconditioner
        loss, gradient = (penalties * solution**2).sum() / 2, penalties * solution
        for chunk, chunk_targets in zip(points.split(chunk_size), targets.split(chunk_size), strict=True):
            log_probabilities = (solution.T @ chunk.T).log_softmax(0)
            target_cells = chunk_targets, torch.arange(len(chunk), device=chunk.device)
            loss -= log_probabilities[target_cells].sum() / len(points)
            # The clamp avoids denormal probabilities, which slow the matrix product tenfold.
            residuals = log_probabilities.clamp_min_(-40).exp_()
            residuals[target_cells] -= 1
            gradient += (residuals @ chunk).T / len(points)
        scaled_solution.grad = gradient * preconditioner
        return loss

    torch.optim.LBFGS(
        [scaled_solution], max_iter=100, history_size=8, tolerance_change=2e-6, line_search_fn="strong_wolfe"
    ).step(compute_loss_and_gradient)
    return scaled_solution * preconditioner
