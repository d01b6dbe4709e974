"""Convert a network, compress it as far as its tolerance allows, and verify it."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from tiffin.errors import TiffinError
from tiffin.models.encoder import Encoder
from tiffin.models.export.backend import MAX_FILE_BYTES, Backend
from tiffin.models.export.equalization import equalize_channels
from tiffin.models.export.quantizer import QuantizationPlan, Quantizer, supports_integer_activations
from tiffin.models.export.resize import ResizeSpec
from tiffin.models.export.verification import (
    Comparison,
    Tolerance,
    compare_embeddings,
    compare_probabilities,
    run_model,
    subsample_grid,
)
from tiffin.models.inference import fold_batch_norm
from tiffin.models.model_storage import Model
from tiffin.models.preprocessing import Preprocessing
from tiffin.models.segmenter import Segmenter
from tiffin.photos.transforms import Pixels
from tiffin.progress import logger, track_progress

TOLERANCES = {"fp32": Tolerance(0.001), "fp16": Tolerance(0.02), "int8": Tolerance(0.1)}
RESIZE_ERROR_TOLERANCE = 0.03
# Faster or smaller variants must leave a margin, since they are chosen on a sample of photos.
_INT8_TARGET = Tolerance(0.05, 0.5)
_ACTIVATION_ERROR_BUDGETS = (0.012, 0.004, 0.0015, 0.0)
_EQUALIZATION_PIXELS = 32 * 224 * 224
# Room for metadata, the resize graph and the operators that unpack 4-bit weights.
_RESERVED_BYTES = 30_000


@dataclass(frozen=True, eq=False)
class Candidate:
    """A model file's `content`, the `plan` that quantized it, and its `comparison` with PyTorch."""

    content: bytes
    plan: QuantizationPlan
    comparison: Comparison


class _PixelInput(nn.Module):
    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(self, pixels: Tensor) -> dict[str, Tensor]:
        compute_output = self.model if isinstance(self.model, Encoder) else self.model.probabilities
        return {get_output_name(self.model): compute_output(self.model.normalize(pixels))}


def get_encoder(model: Encoder | Model) -> Encoder:
    return model if isinstance(model, Encoder) else model.encoder


def get_output_name(model: Encoder | Model) -> str:
    return "embedding" if isinstance(model, Encoder) else "probabilities"


def get_resize_spec(model: Encoder | Model) -> ResizeSpec:
    """Describe the preprocessing that `predict` or `embed` applies for `model`."""
    encoder = get_encoder(model)
    if isinstance(model, Segmenter):
        return ResizeSpec(encoder.size, encoder.size, True, None)
    # Pillow's cubic coefficient is -0.5. The default view upscales with OpenCV, whose coefficient is -0.75.
    coefficients = -0.5, -0.75 if encoder.preprocessing == Preprocessing() else -0.5
    return ResizeSpec(encoder.size, encoder.short_side, encoder.preprocessing.mode == "squash", coefficients)


class Exporter:
    """Converts `model` once, and derives verified files from the result.

    Args:
        model: The network. It is not modified.
        backend: The format.
        views: uint8 (N, size, size, 3) inputs to verify on.
        labels: Their class indices or masks, negative where unknown.
        calibration_views: Other such inputs, which `export_int8` requires.

    Raises:
        TiffinError: If the model is too large or can't be converted.
    """

    def __init__(
        self,
        model: Encoder | Model,
        backend: Backend,
        views: Pixels,
        labels: NDArray[Any],
        calibration_views: Pixels,
    ) -> None:
        if sum(tensor.nbytes for tensor in model.state_dict().values()) > MAX_FILE_BYTES:
            raise TiffinError("A model file holds at most 2 GB; export a smaller encoder, or a linear probe.")
        self._backend, self._views, self._calibration_views = backend, views, calibration_views
        self._labels = subsample_grid(labels[:, None])[:, 0]
        size, self._output_name = get_encoder(model).size, get_output_name(model)
        folded: Any = fold_batch_norm(model, size).cpu()
        self._model = folded
        if len(calibration_views) and supports_integer_activations(folded):
            sample = calibration_views[: max(1, _EQUALIZATION_PIXELS // size**2)]
            self._model = equalize_channels(folded, folded.normalize(torch.from_numpy(sample)))
        self._resize_spec = get_resize_spec(model)
        network = _PixelInput(self._model).eval()
        self._content = backend.convert_network(network, size, self._output_name)
        self._expected = run_model(
            lambda pixels: network(torch.from_numpy(pixels))[self._output_name].numpy(),
            _report_progress(views, len(views)),
        )

    def export_float(self, precision: str) -> Candidate:
        """Return the model with "fp32" or "fp16" weights."""
        content = self._content
        if precision == "fp16":
            content = self._backend.compress_weights(content, {}, self._views[:0])
        return Candidate(content, {}, self._compare_outputs(content, self._views))

    def export_int8(self, max_bytes: int, seed: int) -> Candidate:
        """Return the variant with the most integer arithmetic that keeps its accuracy.

        Args:
            max_bytes: The target size. If it is within reach, some layers get 4-bit weights to meet it.
            seed: Seeds the estimate of each layer's sensitivity.
        """
        quantizer = Quantizer(self._model, self._calibration_views, seed)

        def build(
            integer_layers: frozenset[Any], int4_layers: frozenset[Any]
        ) -> tuple[bytes, QuantizationPlan]:
            plan = quantizer.make_plan(integer_layers, int4_layers, self._backend.MAX_INTEGER_WEIGHT)
            return self._backend.compress_weights(self._content, plan, self._calibration_views), plan

        for integer_layers in dict.fromkeys(map(quantizer.select_integer_layers, _ACTIVATION_ERROR_BUDGETS)):
            content, plan = build(integer_layers, frozenset())
            excess_bytes = len(content) + _RESERVED_BYTES - max_bytes
            int4_layers = quantizer.select_int4_layers(excess_bytes) if excess_bytes > 0 else frozenset()
            smallest = build(integer_layers, int4_layers) if int4_layers else (content, plan)
            try:
                candidate = Candidate(*smallest, self._compare_outputs(smallest[0], self._views))
            except TiffinError:  # The runtime's integer kernels reject some extreme scales.
                if integer_layers:
                    continue
                raise
            if not candidate.comparison.find_violation(_INT8_TARGET):
                return candidate
        if int4_layers and (violation := candidate.comparison.find_violation(TOLERANCES["int8"])):
            logger.warning(f"The file exceeds {max_bytes / 1e6:g} MB, because at that size {violation}.")
            return Candidate(content, plan, self._compare_outputs(content, self._views))
        return candidate

    def add_resize(self, candidate: Candidate, photos: Iterable[Pixels]) -> Candidate:
        """Make `candidate` accept any size. `photos` are the full-size originals of the views."""
        content = self._backend.prepend_resize(candidate.content, self._resize_spec)
        return Candidate(content, candidate.plan, self._compare_outputs(content, photos))

    def _compare_outputs(self, content: bytes, inputs: Iterable[Pixels]) -> Comparison:
        try:
            actual = run_model(self._backend.load_runner(content), _report_progress(inputs, len(self._views)))
        except (MemoryError, TiffinError):
            raise
        except Exception as error:  # The runtimes' exception types share no other base class.
            raise TiffinError(
                f"{self._backend.RUNTIME_NAME} can't run the converted model ({str(error)[:160]})."
            ) from error
        if isinstance(self._model, Encoder):
            return compare_embeddings(actual, self._expected)
        return compare_probabilities(actual, self._expected, self._labels)


def _report_progress(inputs: Iterable[Pixels], count: int) -> Iterator[Pixels]:
    with track_progress("Verifying", count) as advance:
        for pixels in inputs:
            yield np.ascontiguousarray(pixels)
            advance()
