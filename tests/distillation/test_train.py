import csv
import json
import shutil
import signal
from pathlib import Path

import pytest
import torch
from PIL import Image

import tiffin
from tiffin.pretraining.task import PretrainingTask

pytestmark = pytest.mark.slow
MENU = ["red curry", "green salad", "blue cheese"]


@pytest.fixture
def options(stripes, text_teacher, tiny, tmp_path, monkeypatch):
    """Work in a directory whose `photos` has the training photos of `stripes` without their labels."""
    monkeypatch.chdir(tmp_path)
    Path("photos").mkdir()
    for path in stripes.glob("train/*/*"):
        shutil.copy(path, "photos")
    return {"teacher": text_teacher, "backbone": tiny, "size": 32, "steps": 20, "batch_size": 16}


def compute_accuracy(model, stripes):
    predictions = tiffin.predict(model, stripes / "test").predictions
    return sum(item.labels[0] == item.photo.parent.name for item in predictions) / len(predictions)


def read_rows(path):
    with Path(path).open(encoding="utf-8") as file:
        return list(csv.DictReader(file))


def test_names_alone_give_a_classifier(options, stripes, cli):
    Path("menu.txt").write_text("\n".join([*MENU, "dish that never occurs"]))
    flags = [part for name, value in options.items() for part in (f"--{name.replace('_', '-')}", value)]
    process = cli("train", "photos", "--classes", "menu.txt", *flags)
    assert process.returncode == 0, process.stderr
    assert "Accuracy is unknown" in process.stdout
    assert compute_accuracy("model", stripes) >= 0.9
    stored = json.loads(Path("model/result.json").read_text())
    assert stored["top1"] is None
    assert stored["classes_needing_examples"] == ["dish that never occurs"]
    assert not Path("model/checkpoint.pt").exists()
    assert tiffin.embed("model", "photos").embeddings.shape[0] == 90
    assert tiffin.evaluate("model", stripes).top1 == pytest.approx(100 * compute_accuracy("model", stripes))
    assert tiffin.predict("model", Image.new("RGB", (64, 64))).predictions[0].rejected


def test_result_object_is_scored_like_its_directory(options, stripes):
    # The names are swapped, so a head refitted on the true labels would score far higher.
    rows = [f"photos/{channel}-{index}.png,{MENU[1 - channel]}" for channel in (0, 1) for index in range(3)]
    Path("few.csv").write_text("\n".join(["photo,label", *rows]))
    result = tiffin.train("photos", classes=MENU, labels="few.csv", **options | {"steps": 2})
    evaluation = tiffin.evaluate(result, stripes)
    assert (evaluation.protocol, evaluation.scores[0].encoder) == ("model", "model")
    assert evaluation.top1 == tiffin.evaluate("model", stripes).top1 < 40


def test_training_photos_are_never_scored(options, stripes):
    tiffin.train("photos", classes=MENU, **options)
    with pytest.raises(tiffin.TiffinError, match=r"trained on|fitted on"):
        tiffin.evaluate("model", stripes / "train")


def test_labelled_dataset_trains_without_its_test_split(options, stripes, tiny):
    result = tiffin.train(stripes, **options | {"teacher": tiny})
    assert result.photos == 90
    assert [summary.label_count for summary in result.classes] == [30] * 3
    assert compute_accuracy(result, stripes) >= 0.9


def test_labels_override_misleading_names(options, stripes):
    # The red photos are labelled with the name that the teacher gives to green ones, and the reverse.
    rows = [f"photos/{channel}-{index}.png,{MENU[1 - channel]}" for channel in (0, 1) for index in range(3)]
    Path("few.csv").write_text("\n".join(["photo,label", *rows]))
    tiffin.train("photos", classes=MENU, labels="few.csv", **options | {"steps": 2})
    labels = {Path(row["photo"]).name: row["label"] for row in read_rows("model/assignments.csv")}
    assert [labels[f"{channel}-29.png"] for channel in range(3)] == [MENU[1], MENU[0], MENU[2]]


def test_examples_outside_the_photos_define_a_class(options, stripes):
    examples = Path("examples/house special"), Path("examples/red curry")
    for directory, name in zip(examples, ("blue cheese", "red curry"), strict=True):
        directory.mkdir(parents=True)
        for path in sorted((stripes / "test" / name).iterdir())[:3]:
            shutil.copy(path, directory)
    result = tiffin.train("photos", classes=MENU[:2], labels="examples", **options)
    assert result.model.classes == (*MENU[:2], "house special")
    assert result.classes[2].photo_count >= 30
    assert tiffin.predict(result, "photos/2-0.png").predictions[0].labels[0] == "house special"


def test_teacher_as_model_is_cross_validated(options, stripes, tiny):
    result = tiffin.train(stripes, teacher=tiny, backbone="teacher")
    assert (result.steps, result.validation_photos) == (0, 90)
    assert result.top1.value >= 95
    assert compute_accuracy(result, stripes) >= 0.95


def test_cross_validation_does_not_see_held_out_labels(options, tiny):
    rows = [f"photos/{channel}-{index}.png,class {index % 3}" for channel in range(3) for index in range(30)]
    Path("arbitrary.csv").write_text("\n".join(["photo,label", *rows]))
    assert tiffin.train("arbitrary.csv", teacher=tiny, backbone="teacher").top1.value < 50


def test_changed_menu_refits_the_head_and_keeps_indices(options, stripes):
    tiffin.train("photos", classes=MENU[:2], **options)
    weights = Path("model/encoder/model.safetensors").read_bytes()
    result = tiffin.train("photos", classes=[MENU[2], MENU[1]], **options)
    assert (result.steps, result.model.classes) == (0, tuple(MENU))
    assert Path("model/encoder/model.safetensors").read_bytes() == weights
    predictions = tiffin.predict(result, stripes / "test").predictions
    assert {item.labels[0] for item in predictions} == set(MENU[1:])
    restored = tiffin.train("photos", classes=MENU[::-1], model="model", out="restored")
    assert restored.model.classes == tuple(MENU)
    assert compute_accuracy(restored, stripes) >= 0.9


def test_finished_run_rejects_other_photos(options):
    tiffin.train("photos", classes=MENU, **options | {"steps": 1})
    Path("photos/0-0.png").unlink()
    with pytest.raises(tiffin.TiffinError, match=r"other photos.*--model"):
        tiffin.train("photos", classes=MENU, **options | {"steps": 1})


def test_resumed_run_equals_uninterrupted_run(options, monkeypatch):
    def interrupt_halfway(task):
        if task.progress > 0.5:
            signal.raise_signal(signal.SIGINT)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(PretrainingTask, "after_step", interrupt_halfway)
        tiffin.train("photos", classes=MENU, out="resumed", **options)
    Path("photos").rename("moved")
    resumed, expected = (
        tiffin.train("moved", classes=MENU, out=out, **options) for out in ("resumed", "whole")
    )
    assert resumed.resumed_from_step == 11
    torch.testing.assert_close(resumed.model.state_dict(), expected.model.state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"classes": None}, "at least 2 classes"),
        ({"labels": "photos"}, "found no labels"),
        ({"model": "photos"}, "--model keeps its encoder"),
        ({"backbone": "teacher", "size": None, "steps": None}, "can only be distilled"),
    ],
)
def test_invalid_input_leaves_no_output(options, overrides, message):
    with pytest.raises(tiffin.TiffinError, match=message):
        tiffin.train("photos", **options | {"classes": MENU} | overrides)
    assert not Path("model").exists()


def test_names_need_a_text_encoder(options, tiny):
    with pytest.raises(tiffin.TiffinError, match="no text encoder"):
        tiffin.train("photos", classes=MENU, **options | {"teacher": tiny})
