from types import SimpleNamespace

import numpy as np
import pytest
import torch
from scipy.special import softmax

from tiffin.device import DeviceConfig
from tiffin.evaluation.evaluator import Evaluator, _fit_trained_temperature
from tiffin.metrics.calibration import compute_calibration_error
from tiffin.metrics.classification import collect_predictions
from tiffin.photos.duplicates import FINGERPRINT_BYTES, make_training_record

CLASS_COUNT, TEST_COUNT = 20, 2000


def fit_and_predict(method_name, train_count, seed, memorized_count=0):
    """Fit on Gaussian classes. The encoder trained on the first `memorized_count`, which are cleaner."""
    random, count = np.random.default_rng(seed), train_count + TEST_COUNT
    labels, indices = np.arange(count, dtype=np.int32) % CLASS_COUNT, np.arange(count)
    noise = random.normal(size=(count, 64)) * np.where(indices < memorized_count, 0.6, 1)[:, None]
    features = (0.45 * random.normal(size=(CLASS_COUNT, 64))[labels] + noise + 1).astype(np.float32)
    fingerprints = random.integers(256, size=(count, FINGERPRINT_BYTES), dtype=np.uint8)
    split = SimpleNamespace(val=indices[:0], test=indices[train_count:], groups=indices)
    cached = SimpleNamespace(fingerprints=fingerprints)
    dataset = SimpleNamespace(labels=labels, classes=range(CLASS_COUNT), split=split, cached=cached)
    record = make_training_record(fingerprints[:memorized_count]) if memorized_count else None
    evaluator = Evaluator(
        SimpleNamespace(trained_on=record), features, dataset, DeviceConfig.from_name("cpu"), seed
    )
    fitted = getattr(evaluator, method_name)(indices[:train_count])
    log_probabilities = fitted.model.classify_features(torch.from_numpy(fitted.test_features))
    return collect_predictions([log_probabilities], labels[split.test])


@pytest.mark.parametrize("method_name", ["fit_knn", "fit_linear_probe", "fit_sgd_probe"])
def test_calibration_error_is_under_8_points_with_five_labels_per_class(method_name):
    runs = [fit_and_predict(method_name, 5 * CLASS_COUNT, seed) for seed in range(4)]
    assert np.mean([compute_calibration_error(run.confidence, run.is_correct) for run in runs]) < 8


def test_memorized_photos_neither_calibrate_nor_set_the_rejection_threshold():
    run = fit_and_predict("fit_linear_probe", 1000, seed=0, memorized_count=850)
    assert compute_calibration_error(run.confidence, run.is_correct) < 8
    assert (run.known_probability >= 0.5).mean() > 0.93


def test_temperature_after_fine_tuning_is_stable_with_20_held_out_photos():
    random = np.random.default_rng(0)
    logits = (2 * random.normal(size=(50, 20, 10))).astype(np.float32)
    labels = (logits + random.gumbel(size=logits.shape)).argmax(2)
    true_confidence = softmax(logits, 2).max(2).mean()
    for probe_logits, held_out_labels in zip(logits, labels, strict=True):
        temperature = _fit_trained_temperature(3 * probe_logits, probe_logits, held_out_labels)
        assert softmax(3 * logits / temperature, 2).max(2).mean() == pytest.approx(true_confidence, abs=0.02)
