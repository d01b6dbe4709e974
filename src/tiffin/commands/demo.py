"""`tiffin demo`: the main commands on synthetic plates and diaries, with no download."""

import shlex
import shutil
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from tiffin.commands.directories import open_output_directory
from tiffin.commands.evaluate import evaluate
from tiffin.commands.personalize import personalize
from tiffin.commands.predict import predict
from tiffin.commands.pretrain import pretrain
from tiffin.commands.segment import segment
from tiffin.commands.simulate import simulate
from tiffin.commands.styles import styles
from tiffin.commands.train import train
from tiffin.diaries.synthetic import write_diaries
from tiffin.options.demo import DemoOptions
from tiffin.options.schema import define_command
from tiffin.outputs import REPORT_FILE, atomic_write
from tiffin.photos.decode import decode_photo
from tiffin.photos.plates import draw_plates
from tiffin.progress import logger
from tiffin.reports.page import encode_image_uri, write_report
from tiffin.teachers.synthetic import write_synthetic_teacher

SYNTHETIC_NOTICE = (
    "The plates, diaries and teacher are synthetic, so the metrics say nothing about real food."
)
_PHOTO_SIZE, _INPUT_SIZE = 64, 48
_FROM_SCRATCH: dict[str, Any] = {
    "backbone": "test_resnet",
    "from_scratch": True,
    "size": _INPUT_SIZE,
    "batch_size": 16,
    "rate": 4,
}
_OUTPUT_NAMES = (
    "data",
    "run",
    "probe",
    "teacher",
    "model",
    "predictions",
    "segmenter",
    "styles",
    "streams",
    "personalized",
)


@dataclass(frozen=True)
class DemoStep:
    """A command line to run in the demo's directory, its result, and the relative path of its report."""

    command: str
    outcome: str
    page: str

    def to_json(self) -> dict[str, str]:
        return {"command": self.command, "outcome": self.outcome, "page": self.page}


@dataclass(frozen=True)
class DemoResult:
    """`stops` holds one step per command, and `report` is the page that links their reports."""

    stops: list[DemoStep]
    report: Path


@define_command(DemoOptions)
def demo(options: DemoOptions) -> DemoResult:
    """Run the main commands on synthetic data, and write one page that links their reports.

    Returns:
        The steps and the page.

    Raises:
        TiffinError: If `out` holds another run.
    """
    logger.info(SYNTHETIC_NOTICE)
    settings = {"seed": options.seed}
    with open_output_directory(options.out, "demo", settings, _OUTPUT_NAMES) as output:
        data_directory, steps = output.path / "data", []
        if not (data_directory / "menu.txt").exists():
            with atomic_write(data_directory) as temporary_directory:
                _write_data(temporary_directory, options.seed)
        if not (output.path / "teacher").exists():
            with atomic_write(output.path / "teacher") as temporary_directory:
                _write_teacher(temporary_directory, options.seed)
        for step in _run_steps(output.path, options.seed):
            logger.info(f"$ {step.command}\n{step.outcome}\n")
            steps.append(step)
        plates = _sample_plates(data_directory)
        write_report(output.staging, "demo.html", notice=SYNTHETIC_NOTICE, steps=steps, plates=plates)
        output.write_result(settings, {"synthetic": True, "stops": steps})
        return DemoResult(steps, output.path / REPORT_FILE)


def _write_data(directory: Path, seed: int) -> None:
    plates = draw_plates(directory, size=_PHOTO_SIZE, seed=seed)
    write_diaries(directory / "diaries.csv", plates.classes, seed)
    (directory / "photos").mkdir()
    with TemporaryDirectory() as scratch:
        # Other plates than the labelled ones, so that `train` has photos that its backbone never saw.
        dishes = draw_plates(scratch, test=0, segments=0, size=_PHOTO_SIZE, seed=seed + 1).dishes
        for index, path in enumerate(sorted(dishes.glob("train/*/*"))):
            shutil.move(path, directory / "photos" / f"{index:04}.jpg")
    (directory / "menu.txt").write_text("\n".join(plates.classes) + "\n", encoding="utf-8")


def _write_teacher(directory: Path, seed: int) -> None:
    """Train a stand-in for an image-text model, on labelled plates that no other step sees."""
    logger.info("Training a tiny teacher.")
    with TemporaryDirectory() as scratch:
        dishes = draw_plates(scratch, test=3, segments=0, size=_PHOTO_SIZE, seed=seed + 2).dishes
        options: dict[str, Any] = {
            "method": "supervised",
            "keep_last": True,
            "seed": seed,
            "out": Path(scratch, "run"),
        }
        run = pretrain(dishes, **_FROM_SCRATCH, **options, steps=280)
        write_synthetic_teacher(directory, evaluate(run, dishes, start=False).model)


def _run_steps(directory: Path, seed: int) -> Iterator[DemoStep]:
    dishes, run = Path("data/dishes"), Path("run")

    def run_command(
        function: Callable[..., Any], *arguments: Path, **options: Any
    ) -> tuple[Any, Callable[[str], DemoStep]]:
        """Return the result, and a function that makes the step from its outcome. Paths are relative."""
        words = [function.__name__, *(argument.as_posix() for argument in arguments)]
        for name, value in options.items():
            text = value.as_posix() if isinstance(value, Path) else str(value)
            words += [f"--{name.replace('_', '-')}", *([] if value is True else [text])]
        resolved = {
            name: directory / value if isinstance(value, Path) else value for name, value in options.items()
        }
        result = function(*(directory / argument for argument in arguments), **resolved)
        command, page = shlex.join(["tiffin", *words]), f"{options['out']}/{REPORT_FILE}"
        return result, lambda outcome: DemoStep(command, outcome, page)

    seeded = {"seed": seed} if seed else {}
    teacher = {"teacher": Path("teacher")}
    result, make_step = run_command(
        pretrain, dishes, **_FROM_SCRATCH, **teacher, steps=240, **seeded, out=run
    )
    yield make_step(result.verdict.text)

    result, make_step = run_command(evaluate, run, dishes, fractions="10,100", **seeded, out=Path("probe"))
    yield make_step(f"Top-1 is {result.top1:.1f}% on {result.test_photos} test photos. {result.verdict}")

    student = {"backbone": run, "size": _INPUT_SIZE, "steps": 80}
    result, make_step = run_command(
        train,
        Path("data/photos"),
        classes=Path("data/menu.txt"),
        **teacher,
        **student,
        **seeded,
        out=Path("model"),
    )
    yield make_step(f"A tiny teacher stands in for SigLIP 2. {result.verdict}")

    result, make_step = run_command(predict, Path("model"), dishes / "test/noodles", out=Path("predictions"))
    labels = [prediction.labels[0] for prediction in result.predictions]
    yield make_step(f"It recognizes {labels.count('noodles')} of {len(labels)} plates of noodles.")

    schedule = {"size": _PHOTO_SIZE, "steps": 70, "rate": 5}
    result, make_step = run_command(
        segment, run, Path("data/segments"), **schedule, **seeded, out=Path("segmenter")
    )
    yield make_step(f"mIoU is {result.miou:.1f}% and pixel accuracy {result.aacc:.1f}%.")

    result, make_step = run_command(styles, run, dishes, out=Path("styles"))
    yield make_step(f"{sum(result.counts.values())} styles in {len(result.counts)} classes, each drawn in 3.")

    streams = Path("streams")
    result, make_step = run_command(
        simulate, Path("data/diaries.csv"), length=60, photos=dishes, encoder=run, **seeded, out=streams
    )
    yield make_step(f"{len(result.streams)} diaries each grew by 60 meals with photos.")

    result, make_step = run_command(personalize, streams, run, **seeded, out=Path("personalized"))
    yield make_step(f"Top-1: {', '.join(f'{name} {top1.value:.1f}%' for name, top1 in result.top1.items())}.")


def _sample_plates(data_directory: Path) -> list[tuple[str, str]]:
    class_directories = sorted((data_directory / "dishes" / "train").iterdir())
    paths = [sorted(directory.iterdir())[11 * index] for index, directory in enumerate(class_directories)]
    return [(encode_image_uri(decode_photo(path, 128)), path.parent.name) for path in paths]
