"""Batches of `RandomViews`, augmented on the training device from photos that stay in its memory."""

from collections.abc import Callable, Iterable
from concurrent.futures import Executor
from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from tiffin.photos.batches import Batches
from tiffin.photos.views import RandomViews
from tiffin.training.batch_transforms import FLIP, apply_batch_views, sample_batch_parameters

_MAX_ASPECT_RATIO = 4 / 3
_ALIGNMENT = 8  # Tensor cores need dimensions that are multiples of 8.
_MAX_RESIDENT_MEMORY_FRACTION = 0.4
_PHOTOS_PER_UPLOAD = 256
_PARAMETER_STREAM = 3


@dataclass(frozen=True)
class HostBatch:
    """The part of a batch that is prepared on the host.

    Attributes:
        photos: (N,) indices into the resident photos, or else the (N, H, 3, W) padded photos.
        parameters: (views, N, 16) augmentation parameters.
        sizes: Each view's size in pixels.
        targets: The batch's rows of each target array.
    """

    photos: Tensor
    parameters: Tensor
    sizes: list[int]
    targets: list[Tensor]


class DeviceViewLoader:
    """Creates the batches of a `RandomViews` sample with tensor operations.

    Photos are padded to one shape. An axis longer than 4/3 of the cached short side is downscaled to fit, so
    that one panorama does not enlarge every photo; crops are still sampled in the original geometry.

    Args:
        batches: The batches, whose sample must be a `RandomViews`.
        device: The training device.
        apply_views: `apply_batch_views`, or a compiled version of it.
    """

    def __init__(
        self, batches: Batches, device: torch.device, apply_views: Callable[..., Tensor] = apply_batch_views
    ) -> None:
        assert isinstance(batches.sample, RandomViews)
        self._batches, self._views = batches, batches.sample
        self._device, self._apply_views = device, apply_views
        self._shapes = self._views.photos.shapes
        longest = np.minimum(self._shapes.max(0), round(self._views.photos.short_side * _MAX_ASPECT_RATIO))
        self._padded_shape = -(-longest // _ALIGNMENT) * _ALIGNMENT
        self._resident_photos: Tensor | None = None

    def upload_photos(self, available_bytes: int, executor: Executor) -> None:
        """Copy all photos to the device if they fit. Otherwise each batch copies its own."""
        count, (height, width) = self._batches.count, self._padded_shape.tolist()
        if count * height * width * 3 > available_bytes * _MAX_RESIDENT_MEMORY_FRACTION:
            return
        resident = torch.empty(count, height, 3, width, dtype=torch.uint8, device=self._device)

        def upload_chunk(start: int) -> None:
            stop = min(count, start + _PHOTOS_PER_UPLOAD)
            resident[start:stop] = self._pad_photos(range(start, stop))

        list(executor.map(upload_chunk, range(0, count, _PHOTOS_PER_UPLOAD)))
        self._resident_photos = resident

    def prepare_batch(self, step: int, progress: float, shard: slice) -> HostBatch:
        """Sample the parameters of `shard` of a step's batch. Thread-safe, and independent of other steps."""
        indices = self._batches.get_indices(step)
        rng = np.random.default_rng([self._batches.seed, _PARAMETER_STREAM, step])
        shapes, sizes = self._shapes[indices], self._views.get_view_sizes(progress)
        parameters = np.stack(
            [
                sample_batch_parameters(shapes, size, config, rng)
                for size, config in zip(sizes, self._views.augmentations, strict=True)
            ]
        )
        parameters[..., :FLIP] *= np.tile(np.minimum(1, self._padded_shape / shapes), 2)
        indices = indices[shard]
        is_resident = self._resident_photos is not None
        photos = to_host_tensor(indices, self._device) if is_resident else self._pad_photos(indices)
        targets = [to_host_tensor(target[indices], self._device) for target in self._views.targets]
        return HostBatch(photos, to_host_tensor(parameters[:, shard], self._device), sizes, targets)

    def finish_batch(self, batch: HostBatch) -> list[Tensor]:
        """Copy `batch` to the device and return its views and targets, without synchronizing."""
        photos, parameters, *targets = (
            tensor.to(self._device, non_blocking=True)
            for tensor in (batch.photos, batch.parameters, *batch.targets)
        )
        if self._resident_photos is not None:
            # Gathering 8-byte words is several times faster than gathering bytes.
            photos = self._resident_photos.view(torch.int64).index_select(0, photos).view(torch.uint8)
        images = photos.to(torch.float16 if self._device.type == "cuda" else torch.float32)
        arguments = zip(parameters, batch.sizes, self._views.augmentations, strict=True)
        return [*(self._apply_views(images, *view_arguments) for view_arguments in arguments), *targets]

    def _pad_photos(self, indices: Iterable[Any]) -> Tensor:
        indices = list(indices)
        max_height, max_width = self._padded_shape.tolist()
        is_cuda = self._device.type == "cuda"
        padded = torch.empty(len(indices), max_height, 3, max_width, dtype=torch.uint8, pin_memory=is_cuda)
        for destination, index in zip(padded.numpy(), indices, strict=True):
            photo: NDArray[Any] = self._views.photos[int(index)]
            height, width = min(photo.shape[0], max_height), min(photo.shape[1], max_width)
            if (height, width) != photo.shape[:2]:
                photo = cv2.resize(photo, (width, height), interpolation=cv2.INTER_AREA)
            for channel, plane in enumerate(cv2.split(photo)):
                destination[:height, channel, :width] = plane
        return padded


def to_host_tensor(array: NDArray[Any], device: torch.device) -> Tensor:
    """Convert `array` to a tensor, pinned if `device` is a GPU so that its copy can be asynchronous."""
    tensor = torch.from_numpy(np.ascontiguousarray(array))
    return tensor.pin_memory() if device.type == "cuda" else tensor
