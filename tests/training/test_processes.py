import runpy
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import tiffin
from tiffin.pretraining.methods import METHODS
from tiffin.pretraining.task import PretrainingTask

pytestmark = pytest.mark.slow
SCRIPT = Path(__file__).with_name("distributed_script.py")
TORCHRUN = [
    sys.executable,
    "-m",
    "torch.distributed.run",
    "--standalone",
    "--local-addr=127.0.0.1",
    "--nproc-per-node=2",
]


@pytest.fixture(scope="module")
def script():
    return runpy.run_path(str(SCRIPT))


@pytest.fixture(scope="module")
def output_directory(plates, script, tmp_path_factory):
    """Interrupt a single-process run, then resume it and run the script on two processes."""
    directory = tmp_path_factory.mktemp("two")
    with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(PretrainingTask, "after_step", lambda self: signal.raise_signal(signal.SIGINT))
        script["run_pretraining"](plates.dishes, directory / "run")
    subprocess.run([*TORCHRUN, SCRIPT, plates.dishes, plates.segments, directory], check=True, timeout=600)
    return directory


@pytest.fixture(scope="module")
def results(output_directory):
    return torch.load(output_directory / "results.pt")


@pytest.mark.parametrize("method", METHODS)
def test_gradient_matches_single_process(plates, script, results, method):
    expected = script["compute_gradient"](method, plates.dishes)
    assert (results[method] - expected).norm() < 1e-3 * expected.norm()


def test_run_resumes_with_larger_world_size(results):
    assert results["resumed"] == 1


def test_each_photo_is_counted_once_and_in_order(plates, output_directory, results):
    expected = torch.from_numpy(
        tiffin.embed(output_directory / "run", sorted(plates.dishes.rglob("*.*g"))[:13]).embeddings
    )
    assert torch.cdist(results["embeddings"], expected).argmin(1).tolist() == list(range(13))
    assert (results["classified"], results["segmented"]) == (48, 10)


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize("rank", [0, 1])
def test_process_group_threads_end_before_exit(output_directory, rank):
    threads = (output_directory / f"threads-{rank}.txt").read_text()
    assert threads
    assert "gloo" not in threads


def test_train_runs_on_two_processes(stripes, text_teacher, tiny, tmp_path):
    options = ["--teacher", text_teacher, "--backbone", tiny, "--size=32", "--steps=20", "--batch-size=16"]
    command = [*TORCHRUN, "-m", "tiffin", "train", stripes, *options, "--out", tmp_path / "model"]
    process = subprocess.run(command, capture_output=True, text=True, timeout=600)
    assert process.returncode == 0, process.stderr
    assert process.stderr.count("into test_resnet") == 1
    assert tiffin.evaluate(tmp_path / "model", stripes).top1 >= 90
