import json
import shutil

import numpy as np
import pytest
import timm
import torch
from PIL import Image
from safetensors.torch import load_file
from torch import nn

import tiffin
from tiffin.models.load import load_encoder
from tiffin.photos.cache import cache_photos
from tiffin.photos.duplicates import find_duplicates
from tiffin.photos.find import find_photos
from tiffin.photos.transforms import SIMSIAM_VIEWS
from tiffin.pretraining import monitor
from tiffin.pretraining.method import Method
from tiffin.pretraining.methods import METHODS
from tiffin.pretraining.recipe import Recipe, make_paper_recipe
from tiffin.pretraining.verdict import PretrainVerdict

pytestmark = pytest.mark.slow
TINY = {"backbone": "test_resnet", "from_scratch": True, "size": 32, "batch_size": 16, "device": "cpu"}
TINY_FLAGS = ["--backbone=test_resnet", "--from-scratch", "--size=32", "--batch-size=16", "--device=cpu"]


@pytest.fixture(scope="module")
def unlabelled(plates, tmp_path_factory):
    """The 96 training plates without their labels, and a truncated file."""
    directory = tmp_path_factory.mktemp("camera roll é")
    for index, photo in enumerate(sorted((plates.dishes / "train").rglob("*.*"))):
        shutil.copy(photo, directory / f"{index:03}{photo.suffix}")
    (directory / "<b>cut.jpg").write_bytes(photo.read_bytes()[:200])
    return directory


@pytest.fixture(scope="module")
def run(unlabelled, tmp_path_factory):
    return tiffin.pretrain(unlabelled, out=tmp_path_factory.mktemp("run"), epochs=2, **TINY)


def find_trained_on(run, source):
    cached = cache_photos(find_photos(source), 64)
    return cached.photos, find_duplicates(cached.fingerprints, load_encoder(run).trained_on)


def test_run_writes_result_report_and_encoders(run):
    result = json.loads((run.out / "result.json").read_text())
    assert (result["format"], result["photos_seen"], result["resumed_from_step"]) == (1, 192, 0)
    assert [row["file"] for row in result["skipped"]] == ["<b>cut.jpg"]
    assert result["verdict"] == {"outcome": "unverified", "kept_step": 12, "text": run.verdict}
    assert [check.step for check in run.checks] == [0, 12]
    initial, final = (load_file(run.out / name / "model.safetensors") for name in ("start", "encoder"))
    assert not torch.equal(initial["layer1.0.conv1.weight"], final["layer1.0.conv1.weight"])
    assert not (run.out / "checkpoint.pt").exists()
    page = (run.out / "report.html").read_text()
    assert "Unverified" in page
    assert "&lt;b&gt;cut.jpg" in page


def test_plain_timm_gives_same_embeddings(run, plates):
    model = timm.create_model(f"local-dir:{run.out}/encoder", pretrained=True).eval()
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    photos = sorted((plates.dishes / "test").rglob("*.*"))
    with torch.no_grad():
        expected = model(torch.stack([transform(Image.open(photo)) for photo in photos]))
    actual = torch.from_numpy(tiffin.embed(run, photos).embeddings)
    assert torch.cosine_similarity(expected, actual).min() > 0.99


def test_labels_option_monitors_without_affecting_training(run, unlabelled, plates, tmp_path):
    monitored = tiffin.pretrain(unlabelled, out=tmp_path, labels=plates.dishes, epochs=2, **TINY)
    assert monitored.verdict.outcome != "unverified"
    assert monitored.curves == run.curves


def test_training_record_is_exactly_the_training_split(plates, tmp_path):
    run = tiffin.pretrain(plates.dishes, out=tmp_path, method="simsiam", steps=2, keep_last=True, **TINY)
    photos, is_trained_on = find_trained_on(run, plates.dishes)
    assert np.array_equal(is_trained_on, photos.splits == "train")


def test_student_inherits_training_record_of_teacher(run, plates, tmp_path):
    test_photos = sorted((plates.dishes / "test").rglob("*.*"))
    student = tiffin.pretrain(test_photos, out=tmp_path, teacher=run, steps=2, **TINY)
    assert student.settings["method"] == "distill"
    assert find_trained_on(student, plates.dishes)[1].all()


@pytest.mark.parametrize(("method", "photo_count"), [("simsiam", 96), ("distill", 87), ("supervised", 31)])
def test_partly_labelled_directory(unlabelled, tiny, tmp_path, method, photo_count):
    photos = shutil.copytree(unlabelled, tmp_path / "photos")
    rows = [f"{index:03}.jpg,class{index // 24}" for index in range(4, 44)]
    (photos / "labels.csv").write_text("\n".join(["photo,label", *rows]))
    teacher = tiny if method == "distill" else None
    run = tiffin.pretrain(photos, out=tmp_path / "run", method=method, teacher=teacher, steps=1, **TINY)
    assert run.photos == photo_count
    assert f"on {40 if method == 'simsiam' else 9} photos of" in run.verdict


def test_labels_that_selected_the_weights_count_as_trained_on(unlabelled, plates, tmp_path, monkeypatch):
    monkeypatch.setattr(monitor, "compare_checks", lambda *_: PretrainVerdict("Worse.", "worse", 1))
    labelled = shutil.copytree(plates.dishes / "test", tmp_path / "labelled")
    run = tiffin.pretrain(unlabelled, out=tmp_path / "run", labels=labelled, steps=2, **TINY)
    photos, is_trained_on = find_trained_on(run, labelled)
    # So short a run monitors two classes, and a quarter of each is held out.
    assert sorted(np.bincount(photos.labels, is_trained_on)) == [0, 0, 9, 9]


def test_restored_initial_weights_have_no_training_record(plates, tmp_path, monkeypatch):
    monkeypatch.setattr(monitor, "compare_checks", lambda *_: PretrainVerdict("Worse.", "worse", 0))
    encoder = load_encoder(tiffin.pretrain(plates.dishes, out=tmp_path, steps=1, **TINY))
    assert (encoder.trained_on, encoder.pretrained) == (None, False)


def test_registered_method_trains_without_other_changes(unlabelled, tmp_path, monkeypatch):
    class Invariance(Method):
        from_scratch = Recipe(SIMSIAM_VIEWS, learning_rate=1e-3, head_learning_rate=1e-3)

        def __init__(self, encoder, target_dim):
            super().__init__(encoder)
            self.projector = nn.Linear(encoder.num_features, 8)

        def compute_loss(self, outputs, targets):
            return nn.functional.mse_loss(outputs[0], targets[1])

    monkeypatch.setitem(METHODS, "invariance", Invariance)
    run = tiffin.pretrain(unlabelled, out=tmp_path, method="invariance", suppress="random", steps=8, **TINY)
    assert run.curves["plain"][-1] < run.curves["plain"][0]


def test_backbone_with_scalar_patch_size(unlabelled, tmp_path):
    run = tiffin.pretrain(unlabelled, out=tmp_path, steps=1, **TINY | {"backbone": "xcit_nano_12_p16_224"})
    assert run.steps == 1


@pytest.mark.parametrize(
    ("photo_count", "flags", "cause"),
    [
        (0, [], "no photos"),
        (3, [], "Too few photos"),
        (9, ["--backbone", "resnet81"], "timm model"),
        (9, ["--method", "boyl"], "did you mean byol"),
        (9, ["--alpha", 2], "--alpha"),
        (9, ["--steps", 1, "--epochs", 1], "only one"),
        (9, [*TINY_FLAGS, "--method", "supervised"], "needs labels"),
        (9, [*TINY_FLAGS, "--accumulate", 9], "--accumulate"),
        (9, [*TINY_FLAGS, "--teacher", "absent"], "--method byol needs none"),
        (9, [*TINY_FLAGS, "--backbone", "pit_ti_224", "--suppress", "response"], "1 × 1 feature map"),
        (9, ["--device", "tpu"], "--device"),
    ],
)
def test_invalid_input_names_cause_and_writes_nothing(unlabelled, tmp_path, cli, photo_count, flags, cause):
    (tmp_path / "photos").mkdir()
    for photo in sorted(unlabelled.iterdir())[:photo_count]:
        shutil.copy(photo, tmp_path / "photos")
    process = cli("pretrain", tmp_path / "photos", *flags, "--out", tmp_path / "run")
    assert process.returncode == 1
    assert cause.lower() in process.stderr.splitlines()[-1].lower()
    assert not (tmp_path / "run").exists()


def test_paper_preset_matches_section_4_1(unlabelled, tmp_path):
    settings = tiffin.pretrain(unlabelled, out=tmp_path, preset="paper", steps=1, **TINY).settings
    assert settings.items() >= {"method": "byol", "suppress": "response", "alpha": 0.2, "lambda": 0.5}.items()
    assert (
        settings["recipe"].items()
        >= {"optimiser": "sgd", "momentum": 0.5, "decay": 1e-4, "warm_up": 0.2}.items()
    )
    recipe = make_paper_recipe(METHODS["byol"].from_scratch)
    assert (recipe.views, recipe.batch_size, recipe.learning_rate * recipe.lr_scale) == (
        SIMSIAM_VIEWS,
        512,
        0.5,
    )


def test_explicit_size_and_steps_disable_progressive_resolution(run, unlabelled, tmp_path):
    automatic = tiffin.pretrain(unlabelled, out=tmp_path, steps=1, **TINY | {"size": None})
    assert run.settings["recipe"]["growth"] == [[0, 1]]
    assert (automatic.settings["size"], automatic.settings["output_stride"]) == (64, 16)
    assert len(automatic.settings["recipe"]["growth"]) == 3
