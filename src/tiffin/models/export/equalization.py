"""Rescale a convnet's channels without changing its function, so that one int8 scale suits a whole tensor.

Dividing a channel by a positive number where it is produced, and multiplying it where it is consumed,
commutes with ReLU, pooling and residual addition (Nagel et al., 2019). Part of each channel's excess range
is moved into the weights (Xiao et al., 2023), whose error the rounding compensates.
"""

import copy
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

_STRENGTH = 0.5
_MIN_RELATIVE_RANGE = 0.01  # A channel that is silent on the calibration photos may not be on others.
_ADDITIONS = (torch.add, Tensor.add, Tensor.add_)
_SCALE_EQUIVARIANT = (functional.relu, functional.max_pool2d, functional.adaptive_avg_pool2d)


@dataclass(eq=False)
class _ChannelGroup:
    """Activations that must share their channels' scales, such as those along a residual connection.

    Attributes:
        ranges: (C,) the largest magnitude of each channel, at the inputs of `consumers`.
        producers: The weight and the bias of each convolution that writes the channels.
        consumers: The weight of each convolution that reads them.
        is_fixed: Whether any other operation depends on their scale.
    """

    ranges: Tensor
    producers: list[Tensor | None]
    consumers: list[Tensor] = field(default_factory=list)
    is_fixed: bool = False


class _ChannelTracer(TorchFunctionMode):
    """Assigns each convolution's output, and the tensors derived from it, to a `_ChannelGroup`."""

    def __init__(self) -> None:
        super().__init__()
        # Tensors hash by identity.
        self.groups: dict[Tensor, _ChannelGroup] = {}

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        output = func(*args, **(kwargs or {}))
        tensors = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, Tensor)]
        groups = [self.groups[tensor] for tensor in tensors if tensor in self.groups]
        if func is torch.conv2d:
            x, weight, bias = args[:3]
            for group in groups:
                group.consumers.append(weight)
                group.ranges = torch.maximum(group.ranges, x.abs().amax((0, 2, 3)))
            self.groups[output] = _ChannelGroup(output.new_zeros(len(weight)), [weight, bias])
        elif groups and func in _SCALE_EQUIVARIANT and isinstance(output, Tensor):
            self.groups[output] = groups[0]
        elif func in _ADDITIONS and len(groups) == 2 and tensors[0].shape == tensors[1].shape:
            self.groups[output] = self._merge_groups(*groups)
        elif func is not functional.dropout and any(map(torch.is_tensor, tree_leaves(output))):
            for group in groups:
                group.is_fixed = True
        return output

    def _merge_groups(self, group: _ChannelGroup, other: _ChannelGroup) -> _ChannelGroup:
        if other is not group:
            group.ranges = torch.maximum(group.ranges, other.ranges)
            group.producers += other.producers
            group.consumers += other.consumers
            group.is_fixed |= other.is_fixed
            self.groups.update({tensor: group for tensor, owner in self.groups.items() if owner is other})
        return group


@torch.no_grad()
def equalize_channels(model: nn.Module, x: Tensor) -> nn.Module:
    """Return an equivalent of `model`, whose BatchNorm is folded. `x` is a batch of its normalized inputs."""
    equalized = copy.deepcopy(model)
    with _ChannelTracer() as tracer:
        expected = equalized(x)[:1]
    for group in dict.fromkeys(tracer.groups.values()):
        if group.consumers and group.ranges.any() and not group.is_fixed:
            _rescale_group(group)
    # The trace can't see that weights are shared or standardized.
    return equalized if (equalized(x[:1]) - expected).norm() <= 1e-3 * expected.norm() else model


def _rescale_group(group: _ChannelGroup) -> None:
    scales = (group.ranges / group.ranges.max()).clamp_min(_MIN_RELATIVE_RANGE) ** _STRENGTH
    for tensor in group.producers:
        if tensor is not None:
            tensor /= scales.view(-1, *[1] * (tensor.ndim - 1))
    for weight in group.consumers:
        by_group = scales.view(-1, weight.shape[1])
        weight *= by_group.repeat_interleave(len(weight) // len(by_group), 0)[..., None, None]
