import json
from importlib.util import find_spec

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from PIL import Image

import tiffin
from tiffin import TiffinError
from tiffin.models.classifier import Classifier, LinearHead
from tiffin.models.export import onnx_backend
from tiffin.models.export.backend import load_backend
from tiffin.models.export.exporter import Exporter, get_resize_spec
from tiffin.models.export.rounding import LayerRounder
from tiffin.models.export.verification import Tolerance, compare_probabilities
from tiffin.models.load import load_encoder
from tiffin.models.preprocessing import SQUASH, Preprocessing
from tiffin.photos.decode import decode_photo
from tiffin.photos.find import find_photos

REQUIRES_LITERT = pytest.mark.skipif(not find_spec("litert_torch"), reason="requires the litert extra")
FORMATS = ["onnx", pytest.param("litert", marks=REQUIRES_LITERT)]


def run_file(path, images):
    """Run the file on each (H, W, 3) image, with nothing but its runtime."""
    if path.suffix == ".onnx":
        session = onnxruntime.InferenceSession(path)
        return np.concatenate([session.run(None, {"pixels": image[None]})[0] for image in images])
    from ai_edge_litert.interpreter import Interpreter

    run = Interpreter(str(path)).get_signature_runner()
    return np.concatenate([run(pixels=image[None])["probabilities"] for image in images])


def decode_all(photos):
    return [photos.decode(index) for index in range(len(photos))]


@pytest.fixture
def photos(plates):
    return find_photos(plates.dishes).take(np.arange(0, 144, 8))


@pytest.mark.parametrize(
    "make_layer",
    [
        lambda: torch.nn.Conv2d(8, 6, 3, padding=1),
        lambda: torch.nn.Conv2d(8, 8, 3, padding=2, dilation=2, groups=8),
        lambda: torch.nn.Conv2d(160, 4, 3, padding=1),
        lambda: torch.nn.Linear(8, 6),
    ],
    ids=["dense", "depthwise", "blocked", "linear"],
)
@torch.no_grad()
def test_rounding_has_less_output_error_than_nearest(make_layer):
    torch.manual_seed(0)
    layer = make_layer()
    x = (
        1
        + torch.randn(128, 1, 1, 1)
        + 0.1 * torch.randn(128, layer.weight.shape[1] * getattr(layer, "groups", 1), 8, 8)
    )
    rounder = LayerRounder(layer)
    rounder.observe(x[:64])
    weights = rounder.round_weights(31)
    assert (np.abs(weights.values).reshape(len(weights.values), -1).max(1) == 31).all()
    scales = torch.from_numpy(weights.scales).view(-1, *[1] * (layer.weight.ndim - 1))
    bias = layer.bias + (0 if weights.bias_correction is None else torch.from_numpy(weights.bias_correction))
    rounded = {"weight": torch.from_numpy(weights.values) * scales, "bias": bias}
    nearest = {"weight": (layer.weight / scales).round() * scales}
    errors = [
        (torch.func.functional_call(layer, state, x[64:]) - layer(x[64:])).norm()
        for state in (rounded, nearest)
    ]
    assert errors[0] < 0.7 * errors[1]


def test_comparison_metrics_match_hand_computation():
    expected = np.array([[0.7, 0.3], [0.2, 0.8], [0.1, 0.3], [0.9, 0.1]])
    actual = np.array([[0.4, 0.6], [0.2, 0.8], [0.1, 0.5], [0.9, 0.1]])
    comparison = compare_probabilities(actual, expected, np.array([0, 1, 0, -1]))
    assert (comparison.agreement, comparison.rejection_agreement, comparison.labelled_count) == (75, 75, 3)
    assert (comparison.mean_error, comparison.expected_accuracy_loss) == pytest.approx((0.125, 10))
    assert (comparison.accuracy, comparison.reference_accuracy) == pytest.approx((100 / 3, 200 / 3))
    assert "10.0 points" in comparison.find_violation(Tolerance(0.2))
    assert comparison.find_violation(Tolerance(0.2, 11)) is None


@pytest.mark.slow
@pytest.mark.parametrize("format_name", FORMATS)
def test_resize_graph_matches_predict_for_any_shape(tiny, format_name):
    class Identity(torch.nn.Module):
        def forward(self, pixels):
            return {"view": pixels.float()}

    backend, encoder = load_backend(format_name), load_encoder(tiny)
    content = backend.convert_network(Identity().eval(), 32, "view")
    generator = np.random.default_rng(0)
    for encoder.preprocessing in (Preprocessing(), SQUASH):
        run = backend.load_runner(backend.prepend_resize(content, get_resize_spec(encoder)))
        for shape in [(36, 36), (32, 32), (20, 27), (97, 61), (150, 201), (41, 120)]:
            image = Image.fromarray(generator.integers(40, 216, (20, 20, 3), np.uint8)).resize(shape[::-1])
            expected = encoder.preprocess(decode_photo(tiny, encoder.short_side, image))
            tolerance = 2 if encoder.preprocessing == SQUASH else 0.3
            assert np.abs(run(np.array(image)[None])[0] - expected).mean() < tolerance, shape


@pytest.mark.slow
@pytest.mark.parametrize("format_name", FORMATS)
def test_compressed_variants_are_smaller_and_accurate(plates, format_name):
    encoder = load_encoder("test_efficientnet", size=32, from_scratch=True)
    photos = find_photos(plates.dishes)
    views = np.stack([encoder.preprocess(photo) for photo in decode_all(photos)])
    for module in encoder.modules():
        module.momentum = 1
    with torch.no_grad():
        encoder(encoder.normalize(torch.from_numpy(views)))
    weight = 0.1 * torch.randn(4, encoder.num_features, generator=torch.Generator().manual_seed(0))
    model = Classifier(encoder, LinearHead(weight, torch.zeros(4)), "abcd")
    exporter = Exporter(model, load_backend(format_name), views[1::2], np.full(72, -1), views[::2])
    fp32, fp16, int8 = (
        *map(exporter.export_float, ("fp32", "fp16")),
        exporter.export_int8(10**7, 0),
    )
    int4 = exporter.export_int8(len(int8.content) + 20_000, 0)
    assert len(fp32.content) > 1.7 * len(fp16.content) > 2.1 * len(int8.content)
    assert len(int4.content) < len(int8.content) - 3_000
    for candidate, max_error in ((fp32, 1e-5), (fp16, 2e-3), (int8, 0.05), (int4, 0.05)):
        assert candidate.comparison.mean_error < max_error


@pytest.mark.slow
@pytest.mark.parametrize("format_name", FORMATS)
def test_resnet_with_max_pooling_gets_integer_layers(tiny, plates, format_name, tmp_path):
    tiffin.export(tiny, format=format_name, precision="int8", photos=plates.dishes, out=tmp_path)
    result = json.loads((tmp_path / "result.json").read_text())
    assert result["integer_layers"] > result["quantized_layers"] / 2
    assert result["mean_error"] < 0.05


@pytest.mark.slow
@pytest.mark.parametrize("format_name", FORMATS)
def test_int8_any_size_file_predicts_and_rejects_as_predict_does(tiny, plates, format_name, tmp_path):
    tiffin.evaluate(tiny, plates.dishes, out=tmp_path / "model")
    result = tiffin.export(
        tmp_path / "model", format=format_name, precision="int8", any_size=True, out=tmp_path / "export"
    )
    photos = find_photos(plates.dishes)
    photos = photos.take(photos.splits == "test")
    images = [*decode_all(photos), np.full((50, 70, 3), 90, np.uint8)]
    probabilities, predictions = (
        run_file(result.path, images),
        tiffin.predict(tmp_path / "model", images).predictions,
    )
    is_same = probabilities.argmax(1) == [prediction.ids[0] for prediction in predictions]
    assert result.agreement == pytest.approx(100 * is_same[:-1].mean())
    assert result.agreement > 90
    assert result.accuracy == pytest.approx(100 * (probabilities[:-1].argmax(1) == photos.labels).mean())
    assert probabilities[-1].sum() < 0.5 < np.median(probabilities.sum(1))
    assert json.loads((tmp_path / "export/metadata.json").read_text())["classes"] == list(photos.classes)
    card = result.model_card.read_text()
    assert all(text in card for text in ("`noodles`", "under 0.5", f"{result.accuracy:.1f}%", "apache-2.0"))
    assert b"site-packages" not in result.path.read_bytes()
    if format_name == "onnx":
        onnx.checker.check_model(result.path, full_check=True)


@pytest.mark.slow
def test_knn_classifier_accuracy_excludes_training_photos(tiny, plates, tmp_path):
    model = tiffin.evaluate(tiny, plates.dishes, protocol="knn").model
    photos = find_photos(plates.dishes)
    result = tiffin.export(
        model, photos=photos.take(np.flatnonzero(photos.splits == "train")[::8]), out=tmp_path / "b"
    )
    assert (result.agreement, result.accuracy) == (100, None)


@pytest.mark.slow
def test_segmenter_file_gives_masks_of_predict(segmented, photos, tmp_path):
    result = tiffin.export(segmented.out, precision="fp16", out=tmp_path)
    masks = np.stack(tiffin.predict(segmented.out, photos).masks)
    assert (run_file(result.path, decode_all(photos)).argmax(1) == masks).mean() > 0.99
    assert len(np.unique(masks)) > 1
    assert result.accuracy == pytest.approx(segmented.aacc, abs=1)


@pytest.mark.slow
def test_int8_transformer_file_gives_embeddings_of_embed(photos, tmp_path):
    encoder = load_encoder("test_vit", size=40, from_scratch=True)
    result = tiffin.export(encoder, precision="int8", photos=photos, out=tmp_path)
    actual = run_file(
        result.path, [encoder.preprocess(photos.decode(index, 45)) for index in range(len(photos))]
    )
    np.testing.assert_allclose(actual, tiffin.embed(encoder, photos).embeddings, atol=0.1)
    assert result.megabytes * 1e6 < 2 * sum(weight.numel() for weight in encoder.parameters())


@pytest.mark.slow
def test_file_outside_tolerance_is_not_written(tiny, tmp_path, monkeypatch):
    convert_network = onnx_backend.convert_network

    def convert_and_corrupt(network, *arguments):
        content = convert_network(network, *arguments)
        network.model.mean += 20
        return content

    monkeypatch.setattr(onnx_backend, "convert_network", convert_and_corrupt)
    with pytest.raises(TiffinError, match="differs by"):
        tiffin.export(tiny, out=tmp_path / "export")
    assert not (tmp_path / "export").exists()


def test_int8_requires_enough_photos(tiny, photos, tmp_path):
    with pytest.raises(TiffinError, match="needs --photos"):
        tiffin.export(tiny, precision="int8", out=tmp_path)
    with pytest.raises(TiffinError, match="at least 10 readable photos"):
        tiffin.export(tiny, precision="int8", photos=photos.take(range(5)), out=tmp_path)
