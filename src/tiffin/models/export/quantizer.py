"""Choose each layer's precision from its estimated effect on the network's output."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from tiffin.models.encoder import Encoder
from tiffin.models.export.rounding import INT4_MAX, INT8_MAX, LayerRounder, QuantizedWeights
from tiffin.models.inference import CONV_TYPES
from tiffin.photos.transforms import Pixels
from tiffin.progress import track_progress

WeightKey = tuple[int, int]
QuantizationPlan = Mapping[WeightKey, QuantizedWeights]

MIN_FP16_ELEMENTS = 1024
_PIXELS_PER_BATCH = 4 * 224 * 224
_SENSITIVITY_PHOTOS = 32
_RANGE_QUANTILE = 0.9  # Clipping a few photos' peaks costs less than a coarser step for all.
# Below this fraction of the arithmetic, converting activations costs more than integer layers save.
_MIN_INTEGER_FRACTION = 0.5
_MIN_INT4_ELEMENTS = 4096
_MAX_INT4_FRACTION = 0.6


def compute_weight_key(weights: NDArray[np.float32]) -> WeightKey:
    """Identify a weight tensor by its values, since converters rename and transpose it."""
    return weights.size, int(np.ascontiguousarray(weights).view(np.int32).sum(dtype=np.int64))


def is_fp16_representable(weights: NDArray[Any]) -> bool:
    """Return whether a constant is worth storing in fp16, and within its range."""
    is_large = weights.dtype == np.float32 and weights.size >= MIN_FP16_ELEMENTS
    return is_large and bool(np.abs(weights).max() <= np.finfo(np.float16).max)


def supports_integer_activations(model: nn.Module) -> bool:
    """The runtimes can't fuse SiLU into an integer convolution, so such a network would be no faster."""
    return not any(isinstance(module, nn.SiLU) for module in model.modules())


def estimate_range(extremes: Sequence[tuple[float, float]]) -> tuple[float, float]:
    """Return an activation's quantization range, which includes 0, from each photo's (minimum, maximum)."""
    minima, maxima = np.array(extremes).T
    low, high = np.quantile(minima, 1 - _RANGE_QUANTILE), np.quantile(maxima, _RANGE_QUANTILE)
    return min(float(low), 0), max(float(high), 1e-3)


@dataclass(frozen=True)
class Operator:
    """An operator of either format: "integer_conv", "add", "passthrough" (padding or max pooling) or "other".

    `inputs` are its activations. `output` is taken after any ReLU that the runtime fuses into it.
    """

    kind: str
    inputs: tuple[str, ...]
    output: str


def find_integer_operators(operators: Sequence[Operator]) -> list[Operator]:
    """Return the integer convolutions, and the operators between them that need no further quantization."""
    selected = [operator for operator in operators if operator.kind == "integer_conv"]
    tensors = {name for operator in selected for name in (*operator.inputs, operator.output)}
    for operator in reversed(operators):
        is_integer_add = operator.kind == "add" and tensors.issuperset(operator.inputs)
        if operator.output in tensors and (is_integer_add or operator.kind == "passthrough"):
            selected.append(operator)
            tensors.update(operator.inputs)
    return selected


class Quantizer:
    """Calibrates a network on photos, and makes quantization plans for it.

    An error is the expected squared change of the output: twice the KL divergence for probabilities, and the
    squared distance for unit-length embeddings. It is estimated to first order, by backpropagating random
    projections of the output.

    Args:
        model: A frozen encoder, classifier or segmenter, with BatchNorm folded.
        views: uint8 (N, size, size, 3) calibration inputs.
        seed: Seeds the random projections.
    """

    def __init__(self, model: Any, views: Pixels, seed: int) -> None:
        self._model = model
        self._rounders: dict[nn.Module, LayerRounder] = {}
        self._activation_errors: dict[nn.Module, float] = defaultdict(float)
        self._squared_gradients: dict[nn.Module, Any] = defaultdict(float)
        self._operation_counts: dict[nn.Module, int] = {}
        generator = torch.Generator().manual_seed(seed)
        batch_size = max(1, _PIXELS_PER_BATCH // views.shape[1] ** 2)
        self._sensitivity_count = 0
        with track_progress("Calibrating", len(views)) as advance:
            for start in range(0, len(views), batch_size):
                x = model.normalize(torch.from_numpy(views[start : start + batch_size]))
                with _register_layer_hooks(model, self._record_input):
                    if start < _SENSITIVITY_PHOTOS:
                        self._measure_sensitivity(x, generator)
                    else:
                        model(x)
                advance(len(x))

    def select_integer_layers(self, max_error: float) -> frozenset[nn.Module]:
        """Return the convolutions with the most arithmetic per error, up to a total of `max_error`."""
        if not supports_integer_activations(self._model):
            return frozenset()
        counts, selected, total_error = self._operation_counts, set(), 0.0
        for layer in sorted(counts, key=lambda layer: self._activation_errors[layer] / counts[layer]):
            error = self._activation_errors[layer] / self._sensitivity_count
            if isinstance(layer, nn.Conv2d) and layer.weight.any() and total_error + error < max_error:
                selected.add(layer)
                total_error += error
        is_worthwhile = sum(map(counts.__getitem__, selected)) >= _MIN_INTEGER_FRACTION * sum(counts.values())
        return frozenset(selected if is_worthwhile else ())

    def select_int4_layers(self, byte_count: int) -> frozenset[nn.Module]:
        """Return the least sensitive layers whose 4-bit weights save `byte_count`, if enough exist."""
        sizes = {layer: rounder.layer.weight.numel() for layer, rounder in self._rounders.items()}
        if 2 * byte_count > _MAX_INT4_FRACTION * sum(sizes.values()):
            return frozenset()
        errors = {
            layer: float((rounder.estimate_error(INT4_MAX) * self._squared_gradients[layer]).sum())
            for layer, rounder in self._rounders.items()
            if _is_int4_supported(layer) and sizes[layer] >= _MIN_INT4_ELEMENTS
        }
        selected = set()
        for layer in sorted(errors, key=lambda layer: errors[layer] / sizes[layer]):
            selected.add(layer)
            byte_count -= sizes[layer] // 2
            if byte_count <= 0:
                return frozenset(selected)
        return frozenset()

    def make_plan(
        self,
        integer_layers: Collection[nn.Module],
        int4_layers: Collection[nn.Module],
        max_integer_weight: int,
    ) -> QuantizationPlan:
        """Round every layer. `max_integer_weight` bounds the weights of dense `integer_layers`."""
        plan = {}
        for layer, rounder in self._rounders.items():
            is_integer = layer in integer_layers and layer not in int4_layers
            max_value = INT4_MAX if layer in int4_layers else INT8_MAX
            if (
                is_integer
                and not rounder.layer.groups == rounder.layer.in_channels == rounder.layer.out_channels
            ):
                max_value = max_integer_weight
            plan[compute_weight_key(rounder.layer.weight.numpy())] = rounder.round_weights(
                max_value, is_integer
            )
        return plan

    def _record_input(self, layer: nn.Module, inputs: tuple[Tensor, ...], output: Tensor) -> None:
        if layer not in self._rounders:
            self._rounders[layer] = LayerRounder(layer)
        self._rounders[layer].observe(inputs[0].detach())

    @torch.enable_grad()
    def _measure_sensitivity(self, x: Tensor, generator: torch.Generator) -> None:
        calls: list[tuple[Any, Tensor, Tensor]] = []

        def record_call(layer: nn.Module, inputs: tuple[Tensor, ...], output: Tensor) -> Tensor:
            calls.append((layer, inputs[0], output))
            return output.clone()  # The next operation may be in place.

        with _register_layer_hooks(self._model, record_call):
            output = self._model(x.requires_grad_())
        if isinstance(self._model, Encoder):
            output = nn.functional.normalize(output)
        else:
            output = output.log_softmax(1)
            output = output * (output.detach().exp() / output[0, 0].numel()).sqrt()
        calls = [call for call in calls if call[1].requires_grad]
        gradients = torch.autograd.grad(
            (output * torch.randn(output.shape, generator=generator)).sum(),
            [tensor for _, *tensors in calls for tensor in tensors],
            materialize_grads=True,
        )
        for (layer, x_in, x_out), in_gradient, out_gradient in zip(
            calls, gradients[::2], gradients[1::2], strict=True
        ):
            # Consecutive layers share a tensor, so each bears half of its error.
            error = _estimate_activation_error(x_in, in_gradient) + _estimate_activation_error(
                x_out, out_gradient
            )
            self._activation_errors[layer] += error / 2
            by_channel = out_gradient.movedim(1 if isinstance(layer, nn.Conv2d) else -1, 0).flatten(1)
            self._squared_gradients[layer] += by_channel.square().sum(1)
            self._operation_counts[layer] = x_out.numel() // len(x) * layer.weight[0].numel()
        self._sensitivity_count += len(x)


@contextmanager
def _register_layer_hooks(model: nn.Module, hook: Callable[..., Any]) -> Iterator[None]:
    layers = (module for module in model.modules() if type(module) in (*CONV_TYPES, nn.Linear))
    handles = [layer.register_forward_hook(hook) for layer in layers]
    try:
        yield
    finally:
        for handle in handles:
            handle.remove()


def _estimate_activation_error(activations: Tensor, gradient: Tensor) -> float:
    # Values that a ReLU discards have no gradient, and the runtime quantizes after the ReLU.
    used = activations.detach() * (gradient != 0)
    step = (used.max().clamp_min(0) - used.min().clamp_max(0)).clamp_min(1e-12) / 255
    # Actual errors, not uniform noise: those of a nearly constant channel add up over all of its positions.
    errors = (used / step).round() * step - used
    return float((gradient * errors).flatten(1).sum(1).square().sum())


def _is_int4_supported(layer: Any) -> bool:
    """LiteRT has fast 4-bit kernels only for fully connected layers, which include pointwise convolutions."""
    is_pointwise = isinstance(layer, nn.Linear) or (
        layer.kernel_size == layer.stride == (1, 1) and layer.groups == 1 and layer.padding == (0, 0)
    )
    return is_pointwise and layer.weight.shape[1] % 2 == 0
