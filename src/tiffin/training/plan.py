"""Converts a training budget to a step count, which is decided once and stored."""

import copy
import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from itertools import pairwise
from pathlib import Path
from statistics import median

import torch
from torch import Tensor

from tiffin.device import DeviceConfig
from tiffin.errors import TiffinError, check_range
from tiffin.options.common import MAX_EPOCHS, MAX_STEPS
from tiffin.outputs import FORMAT_VERSION, read_json, write_json
from tiffin.photos.batches import Batches
from tiffin.processes import broadcast_object, run_on_all_ranks
from tiffin.training.cuda_graph import WARMUP_CALLS
from tiffin.training.ddp import check_batch_divisible
from tiffin.training.loader import open_loader
from tiffin.training.step import fork_device_state, open_train_step
from tiffin.training.task import Task

PLAN_FILE = "plan.json"
_STEP_TIME_FRACTION = 0.88  # The rest covers validation, checkpoints, the report and timing variance.
_CALIBRATION_TIME_FRACTION = 0.01
_MAX_CALIBRATION_STEPS = 1000
_MAX_CALIBRATION_PHOTOS = 2048
_MAX_ACTIVATION_MEMORY_FRACTION = 0.4


@dataclass(frozen=True)
class Budget:
    """The length of a run: exactly one of `epochs`, `steps` and `minutes`, which count from `start_time`."""

    epochs: int | None = None
    steps: int | None = None
    minutes: float | None = None
    start_time: float = field(default_factory=time.monotonic, compare=False, repr=False)

    def __post_init__(self) -> None:
        if [self.epochs, self.steps, self.minutes].count(None) != 2:
            raise TiffinError("Give only one of --epochs, --steps and --minutes.")
        check_range("--epochs", self.epochs, 1, MAX_EPOCHS)
        check_range("--steps", self.steps, 1, MAX_STEPS)
        check_range("--minutes", self.minutes, 0.01, 100_000)


@dataclass(frozen=True)
class Plan:
    """How a run is executed.

    Attributes:
        steps: The number of optimizer steps.
        accumulate: Micro-batches per step.
    """

    steps: int
    accumulate: int = 1


def make_plan(
    task: Task,
    batches: Batches,
    budget: Budget,
    device_config: DeviceConfig,
    directory: Path | None = None,
    accumulate: int | None = None,
) -> Plan:
    """Return the plan stored in `directory`, or else create one and store it there.

    Args:
        task: The task. Its weights are left unchanged.
        batches: The training data.
        budget: The length of the run. Minutes are converted by timing a few steps.
        device_config: The device and precision.
        directory: The run's directory, or None to store nothing.
        accumulate: Micro-batches per step. By default, the fewest that fit in memory.

    Raises:
        TiffinError: If `accumulate` is out of range, or the budget exceeds `MAX_STEPS`.
    """
    if directory and (directory / PLAN_FILE).exists():
        stored = read_json(directory / PLAN_FILE)
        return Plan(stored["steps"], stored["accumulate"])
    max_accumulate = max(1, batches.batch_size // 2)
    check_range("--accumulate", accumulate, 1, max_accumulate)
    device_config.move_module(task).train()
    if accumulate is None:
        micro_batch_bytes = device_config.memory_bytes * _MAX_ACTIVATION_MEMORY_FRACTION
        needed_count = math.ceil(_measure_activation_bytes(task, batches, device_config) / micro_batch_bytes)
        accumulate = max(1, min(needed_count, max_accumulate))
    if budget.minutes:
        total_seconds = budget.minutes * 60
        step_seconds = measure_step_seconds(
            task, batches, device_config, accumulate, total_seconds * _CALIBRATION_TIME_FRACTION
        )
        remaining_seconds = total_seconds * _STEP_TIME_FRACTION - (time.monotonic() - budget.start_time)
        # Training gets at least half of the budget, however long the preparation took.
        steps = max(1, int(max(remaining_seconds, total_seconds / 2) / step_seconds))
    else:
        steps = budget.steps or math.ceil((budget.epochs or 1) * batches.count / batches.batch_size)
    if steps > MAX_STEPS:
        raise TiffinError(f"The budget is {steps:,} steps and the limit is {MAX_STEPS:,}; lower it.")
    if directory:
        write_json(
            directory / PLAN_FILE, {"format": FORMAT_VERSION, "steps": steps, "accumulate": accumulate}
        )
    return Plan(steps, accumulate)


def measure_step_seconds(
    task: Task, batches: Batches, device_config: DeviceConfig, accumulate: int, seconds: float
) -> float:
    """Return the mean step time over the task's stages, from a trial of about `seconds`.

    The weights are left unchanged. `accumulate` is the number of micro-batches per step.
    """
    check_batch_divisible(batches.batch_size)
    if device_config.is_cuda:  # Avoids uploading the whole dataset for the trial.
        batches = replace(batches, count=min(batches.count, _MAX_CALIBRATION_PHOTOS))
    return run_on_all_ranks(_time_stages, task.cpu(), batches, device_config, accumulate, seconds)


def _time_stages(
    task: Task, batches: Batches, device_config: DeviceConfig, accumulate: int, seconds: float
) -> float:
    warmup_steps = WARMUP_CALLS + 2 if device_config.is_cuda else 2
    mean_seconds = 0.0
    with (
        _preserve_state(task, device_config),
        open_train_step(task, device_config, accumulate) as train_step,
        open_loader(batches, device_config) as load_batches,
    ):
        for start, end in pairwise((*task.stages, 1.0)):
            progress = (start + end) / 2
            timestamps: list[float] = []
            # Consecutive steps of a very long run all have the same progress, and so the same cost.
            first_step = round(progress * MAX_STEPS)
            for batch in load_batches(range(first_step, first_step + _MAX_CALIBRATION_STEPS), MAX_STEPS):
                train_step(batch, progress)
                if not device_config.is_cuda or len(timestamps) < warmup_steps:
                    device_config.synchronize()
                timestamps.append(time.monotonic())
                timed = timestamps[warmup_steps - 1 :]
                if broadcast_object(len(timed) > 1 and timed[-1] - timed[0] > seconds * (end - start)):
                    break
            device_config.synchronize()
            durations = [later - earlier for earlier, later in pairwise(timed)]
            # CUDA steps overlap, so only their total is meaningful. On a CPU the median ignores outliers.
            gpu_seconds = (time.monotonic() - timed[0]) / len(durations)
            mean_seconds += (end - start) * (gpu_seconds if device_config.is_cuda else median(durations))
    return mean_seconds


def _measure_activation_bytes(task: Task, batches: Batches, device_config: DeviceConfig) -> float:
    """Return the memory that one batch stores for the backward pass, extrapolated from two photos."""
    storage_bytes: dict[int, int] = {}
    weight_shapes = {parameter.shape for parameter in task.parameters()}
    weight_shapes |= {shape[::-1] for shape in weight_shapes}

    def record_storage(tensor: Tensor) -> Tensor:
        if tensor.shape not in weight_shapes:
            storage_bytes[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
        return tensor.detach()

    progress = (task.stages[-1] + 1) / 2
    arrays = replace(batches, batch_size=2).make_batch(0, progress)
    with (
        _preserve_state(task, device_config),
        torch.autograd.graph.saved_tensors_hooks(record_storage, lambda tensor: tensor),
        device_config.autocast(),
    ):
        if device_config.is_cuda:
            torch.backends.cudnn.benchmark = False  # This batch size is used only once.
        task.before_step(progress)
        task(*(torch.from_numpy(array).to(device_config.device) for array in arrays))
    return sum(storage_bytes.values()) / 2 * batches.batch_size


@contextmanager
def _preserve_state(task: Task, device_config: DeviceConfig) -> Iterator[None]:
    state = copy.deepcopy(task.state_dict())
    try:
        with fork_device_state(device_config):
            yield
    finally:
        task.load_state_dict(state)
        task.zero_grad()
