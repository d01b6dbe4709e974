"""`tiffin export`: an encoder, classifier or segmenter as one verified ONNX or LiteRT file."""

import json
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from tiffin.commands.directories import open_output_directory
from tiffin.errors import TiffinError
from tiffin.evaluation.export_samples import ExportSamples, generate_export_samples, read_export_samples
from tiffin.models.classifier import Classifier
from tiffin.models.encoder import Encoder
from tiffin.models.export.backend import INPUT_NAME, Backend, load_backend
from tiffin.models.export.exporter import (
    RESIZE_ERROR_TOLERANCE,
    TOLERANCES,
    Candidate,
    Exporter,
    get_encoder,
    get_output_name,
    get_resize_spec,
)
from tiffin.models.export.verification import measure_latency
from tiffin.models.load import get_source_name, load_encoder
from tiffin.models.model_storage import Model, is_model_directory, load_model
from tiffin.models.rejection import REJECTION_THRESHOLD
from tiffin.models.segmenter import Segmenter
from tiffin.options.export import ExportOptions
from tiffin.options.schema import define_command
from tiffin.outputs import FORMAT_VERSION, RESULT_FILE, read_json, write_json
from tiffin.photos.find import find_photos
from tiffin.progress import logger
from tiffin.reports.model_card import MODEL_CARD_FILE, format_verification, write_model_card

METADATA_FILE = "metadata.json"
# Bounds the time and the memory of verification.
_VERIFICATION_PIXELS = 512 * 224 * 224
_MAX_VERIFICATION_PHOTOS, _MAX_SEGMENTER_PHOTOS, _MIN_VERIFICATION_PHOTOS = 1000, 64, 16


@dataclass(frozen=True)
class ExportResult:
    """The result of `export`.

    Attributes:
        path: The model file.
        kind: "encoder", "classifier" or "segmenter".
        largest_difference: Between the runtime's output and PyTorch's.
        megabytes: The file's size.
        milliseconds: The latency for one photo, on one core of this machine.
        agreement: The percentage of photos, or pixels, that get the same label as from `predict`.
        accuracy: The file's top-1 or pixel accuracy in percent, if there are labels.
        summary: The verification's result, as text.
        model_card: The path of the model card.
    """

    path: Path
    kind: str
    largest_difference: float
    megabytes: float
    milliseconds: float
    agreement: float | None
    accuracy: float | None
    summary: str
    model_card: Path


@define_command(ExportOptions)
def export(options: ExportOptions) -> ExportResult:
    """Convert a model, run it in its own runtime, and write it only if it agrees with PyTorch.

    Returns:
        The file's path, and what was measured on it.

    Raises:
        TiffinError: If the format's extra is missing, int8 has no photos, or the file misses its tolerance.
    """
    model, run_result = _load_network(options)
    backend, encoder = load_backend(options.format), get_encoder(model)
    name = get_source_name(encoder if isinstance(options.model, Model) else options.model)
    variant = {"runtime": options.format, "precision": options.precision, "any_size": options.any_size}
    settings = {"model": name, "size": encoder.size}
    # The default variant adds no keys, so that it can replace an export of the first release.
    request = settings | {
        key: value for key, value in variant.items() if value not in ("onnx", "fp32", False)
    }
    writes = (backend.FILE_NAME, METADATA_FILE, MODEL_CARD_FILE)
    with open_output_directory(options.out or options.format, "export", request, writes) as output:
        samples = _get_samples(model, options, run_result.get("settings", {}))
        candidate = _build_verified_model(model, backend, samples, options)
        metadata = _collect_model_metadata(model, options)
        text_metadata = {
            key: value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
            for key, value in metadata.items()
        }
        content = backend.add_metadata(candidate.content, text_metadata)
        milliseconds = measure_latency(backend.load_runner(content), samples.views[:1])
        metrics = _collect_metrics(candidate, samples) | {
            "kind": metadata["kind"],
            "input": INPUT_NAME,
            "output": get_output_name(model),
            "runtime": backend.RUNTIME_NAME,
            "megabytes": len(content) / 1e6,
            "milliseconds": milliseconds,
        }
        (output.staging / backend.FILE_NAME).write_bytes(content)
        write_json(output.staging / METADATA_FILE, metadata)
        write_model_card(output.staging, backend.FILE_NAME, encoder, metadata, metrics, run_result)
        output.write_result(settings | variant | {"seed": options.seed}, metrics)
    return ExportResult(
        output.path / backend.FILE_NAME,
        metadata["kind"],
        candidate.comparison.largest_difference,
        len(content) / 1e6,
        milliseconds,
        candidate.comparison.agreement,
        candidate.comparison.accuracy,
        format_verification(metrics),
        output.path / MODEL_CARD_FILE,
    )


def _load_network(options: ExportOptions) -> tuple[Encoder | Model, dict[str, Any]]:
    """Return the network, and the `result.json` of the run that made it, if there is one."""
    source, run_result = options.model, {}
    if not isinstance(source, Encoder | Model):
        with suppress(OSError, TiffinError):
            run_result = read_json(Path(source).expanduser() / RESULT_FILE)
    if not isinstance(source, Model):
        if isinstance(source, Encoder) or not is_model_directory(source):
            return load_encoder(source, size=options.size, arch=options.arch), run_result
        source = load_model(source)
    if options.size not in (None, source.encoder.size):
        raise TiffinError(f"This model was fitted at {source.encoder.size} px; leave --size out.")
    return source, run_result


def _get_samples(
    model: Encoder | Model, options: ExportOptions, run_settings: Mapping[str, Any]
) -> ExportSamples:
    is_int8 = options.precision == "int8"
    limit = _MAX_SEGMENTER_PHOTOS if isinstance(model, Segmenter) else _MAX_VERIFICATION_PHOTOS
    max_count = max(
        _MIN_VERIFICATION_PHOTOS, min(limit, _VERIFICATION_PIXELS // get_encoder(model).size ** 2)
    )

    def read_samples(source: Any) -> ExportSamples:
        photos = find_photos(source, encoding=options.encoding, include_unlabelled=True)
        return read_export_samples(model, photos, max_count, is_int8, options.seed)

    if options.photos is not None:
        return read_samples(options.photos)
    for source in map(run_settings.get, ("dataset", "photos")):
        if isinstance(source, str) and Path(source).is_absolute() and Path(source).exists():
            with suppress(TiffinError):
                samples = read_samples(source)
                logger.info(f"Using the photos in {source}; --photos chooses others.")
                return samples
    if is_int8:
        raise TiffinError(
            "--precision int8 needs --photos, to calibrate on photos like those the app will see."
        )
    return generate_export_samples(model)


def _build_verified_model(
    model: Encoder | Model, backend: Backend, samples: ExportSamples, options: ExportOptions
) -> Candidate:
    logger.info(f"Converting the model for {backend.RUNTIME_NAME}.")
    exporter = Exporter(model, backend, samples.views, samples.labels, samples.calibration_views)
    tolerance = TOLERANCES[options.precision]
    if options.precision == "int8":
        candidate = exporter.export_int8(round(options.megabytes * 1e6), options.seed)
    else:
        candidate = exporter.export_float(options.precision)
    if options.any_size and not candidate.comparison.find_violation(tolerance):
        candidate = exporter.add_resize(candidate, samples.iterate_originals())
        tolerance = replace(tolerance, mean_error=tolerance.mean_error + RESIZE_ERROR_TOLERANCE)
    if violation := candidate.comparison.find_violation(tolerance):
        advice = {"int8": "; try --precision fp16", "fp16": "; try --precision fp32"}.get(
            options.precision, ""
        )
        raise TiffinError(f"No file was written, because in {backend.RUNTIME_NAME} {violation}{advice}.")
    return candidate


def _collect_model_metadata(model: Encoder | Model, options: ExportOptions) -> dict[str, Any]:
    spec = get_resize_spec(model)
    kind = (
        "encoder"
        if isinstance(model, Encoder)
        else "segmenter"
        if isinstance(model, Segmenter)
        else "classifier"
    )
    view = "One image of any size, which the graph resizes." if options.any_size else spec.describe()
    metadata = {
        "format": FORMAT_VERSION,
        "kind": kind,
        "size": spec.size,
        "short_side": spec.short_side,
        "squash": spec.is_squashed,
        "any_size": options.any_size,
        "view": f"Upright sRGB. {view}",
        "precision": options.precision,
    }
    if not isinstance(model, Encoder):
        metadata["classes"] = model.classes
    if isinstance(model, Classifier) and model.rejector is not None:
        metadata["threshold"] = REJECTION_THRESHOLD
    return metadata


def _collect_metrics(candidate: Candidate, samples: ExportSamples) -> dict[str, Any]:
    comparison, layers = candidate.comparison, candidate.plan.values()
    return {
        "photos": 0 if samples.photos is None else len(samples.photos),
        "calibration_photos": len(samples.calibration_views),
        "largest_difference": comparison.largest_difference,
        "mean_error": comparison.mean_error,
        "agreement": comparison.agreement,
        "rejection_agreement": comparison.rejection_agreement,
        "expected_accuracy_loss": comparison.expected_accuracy_loss,
        "labelled_photos": comparison.labelled_count,
        "accuracy": comparison.accuracy,
        "pytorch_accuracy": comparison.reference_accuracy,
        "quantized_layers": len(layers),
        "integer_layers": sum(layer.has_integer_activations for layer in layers),
        "int4_layers": sum(layer.bits == 4 for layer in layers),
    }
