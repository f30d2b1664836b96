"""Exports a run, and checks the result against JAX before anything is written."""

import functools
import importlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import flax.linen as nn
import jax
import numpy as np
from etils import epath

from calib_jax import unfamiliar
from calib_jax._jax import platforms
from calib_jax._utils import checks, storage
from calib_jax.audit.request import Request, Settings
from calib_jax.calibrators.base import to_json
from calib_jax.errors import InputError
from calib_jax.evaluation.predictor import Predictor
from calib_jax.experiment.loader import load, with_audited_rule
from calib_jax.export import export_folder, model_card
from calib_jax.export.server_files import server_files
from calib_jax.images.pixels import to_model_inputs
from calib_jax.models.features import logits_and_features
from calib_jax.runs.stored_run import StoredRun
from calib_jax.serving.answers import is_top_label

_CHECKED_BATCH_SIZES = (1, 3)
_PROBABILITY_TOLERANCE = 1e-4
_RELATIVE_TOLERANCE = 1e-3  # of the largest logit, since a saturated probability hides any error
# The others are step functions or curves, which ONNX has no operations for.
_CALIBRATORS_IN_A_MODEL = ("none", "temperature", "biased_temperature", "vector", "svs", "sms")


def export_run(
    run_dir: epath.PathLike,
    output_dir: epath.PathLike,
    *,
    format: str = "onnx",
    model: nn.Module | None = None,
    load_calibrator: epath.PathLike | None = None,
    target_risk: float | None = None,
    level: float = 0.95,
    coverage: float | None = None,
    per_class_coverage: bool | float = False,
    set_score: str | None = None,
    unfamiliar_rate: float | None = None,
) -> dict[str, Any]:
    """Writes a model, its rule, `model.json` and `serve.py`, as `calib-jax export` does.

    The model takes uint8 `images` of shape `[N, H, W, C]`, for any N, and gives raw `logits`
    and, with most calibrators, the rule's `probabilities`. It computes in float32.

    Args:
      run_dir: a finished run.
      output_dir: the folder to write to.
      format: "onnx", which needs the `onnx` extra, or "stablehlo".
      model: the Linen module, if the run was given one in Python.
      load_calibrator: the rule to ship, from `calib-jax evaluate --save_calibrator`. Without it,
        the rule is the one that an audit of the run shows with the next keywords.
      target_risk, level: to add a cut-off.
      coverage, per_class_coverage, set_score: to add prediction sets.
      unfamiliar_rate: as for `calib_jax.load`.

    Returns:
      What `model.json` holds.

    Raises:
      InputError: if the network can't be converted, or if the converted one disagrees with JAX.
        Nothing is written then.
    """
    request = Request(
        load_calibrator=Path(load_calibrator) if load_calibrator else None,
        target_risk=target_risk,
        coverage=coverage,
        per_class_coverage=per_class_coverage,
        set_score=set_score,
        unfamiliar_rate=unfamiliar_rate,
    )
    backend, run, folder = _backend(format), StoredRun.open(run_dir), storage.absolute(output_dir)
    predictor = with_audited_rule(load(run_dir, model=model), run, request, Settings(level=level))
    rule = to_json(predictor.calibrator).encode()
    if request.load_calibrator and unfamiliar_rate is None:  # so that it has the audit's hash
        rule = request.load_calibrator.expanduser().read_bytes()
    files = {f"model.{format}": b"", "calibrator.json": rule}
    if predictor.preprocessing and format == "onnx":
        files |= server_files()
    export_folder.require_replaceable(folder, files)  # before any long work
    if predictor.detector:
        files["unfamiliar.npz"] = unfamiliar.encode(predictor.detector)
    is_image = predictor.preprocessing or run.dataset.input_dtype == "uint8"
    name, dtype = ("images", np.uint8) if is_image else ("inputs", np.float32)
    inputs = jax.ShapeDtypeStruct((*jax.export.symbolic_shape("N"), *predictor.input_shape), dtype)
    card = model_card.describe(run, predictor, name, inputs, _outputs(predictor))
    card["stablehlo"] = model_card.stablehlo_record(folder, format)
    export_folder.require_no_other_model(folder, format, card)
    content, card["largest_difference"] = checked_conversion(predictor, backend, name, inputs)
    if predictor.detector and format == "onnx":
        content, card["unfamiliar"]["features_output"] = backend.without_last_output(content)
    return export_folder.write(folder, files | {f"model.{format}": content}, card)


def checked_conversion(
    predictor: Predictor, backend: Any, name: str, inputs: jax.ShapeDtypeStruct
) -> tuple[bytes, float]:
    """Returns the file's content, and its first output's largest difference from JAX's."""
    function, variables = _serving_function(predictor), jax.device_get(predictor.variables)
    with platforms.portable_forms(), jax.default_matmul_precision("highest"):
        try:
            content = backend.convert(functools.partial(function, variables), name, inputs)
        except (TypeError, jax.errors.InconclusiveDimensionOperation) as error:
            reason = str(error).strip().partition("\n")[0]
            raise InputError(
                f"The network can't be traced for an unknown batch size ({reason}). Use x.shape[0] "
                "in place of len(x), and don't loop or branch on it."
            ) from error
        converted, rng, largest = backend.load(content, name), np.random.default_rng(0), 0.0
        for size in _CHECKED_BATCH_SIZES:
            batch = (256 * rng.random((size, *inputs.shape[1:]))).astype(np.uint8)
            batch = batch if inputs.dtype == np.uint8 else to_model_inputs(batch)
            expected = jax.device_get(jax.jit(function)(predictor.variables, batch))
            largest = max(largest, _difference(converted(batch), expected, size))
    return content, largest


def _outputs(predictor: Predictor) -> list[str]:
    calibrator = predictor.calibrator
    is_in_the_model = calibrator.kind in _CALIBRATORS_IN_A_MODEL and not is_top_label(calibrator)
    return ["probabilities", "logits"] if is_in_the_model else ["logits"]


def _serving_function(predictor: Predictor) -> Callable[[Any, jax.Array], dict[str, jax.Array]]:
    classifier = predictor.classifier.in_float32()

    def serve(variables: Any, inputs: jax.Array) -> dict[str, jax.Array]:
        inputs, features = to_model_inputs(inputs), {}
        if predictor.detector:
            logits, features["features"] = logits_and_features(classifier, variables, inputs)
        else:
            logits = classifier.logits(variables, inputs)
        if "probabilities" not in _outputs(predictor):
            return {"logits": logits, **features}
        return {"probabilities": predictor.calibrated(logits), "logits": logits, **features}

    return serve


def _difference(actual: dict[str, Any], expected: dict[str, np.ndarray], batch_size: int) -> float:
    """Returns the largest difference of the first output, or refuses one that is too large."""
    differences = {}
    for name in (name for name in ("probabilities", "logits", "features") if name in expected):
        ours, jaxs = np.asarray(actual[name]), expected[name]
        limit = _RELATIVE_TOLERANCE * max(1.0, float(abs(jaxs).max()))
        limit = _PROBABILITY_TOLERANCE if name == "probabilities" else limit
        differences[name] = float(abs(ours - jaxs).max()) if ours.shape == jaxs.shape else np.inf
        if not differences[name] <= limit:
            raise InputError(
                f"The exported model's {name} differ from JAX's by {differences[name]:.2g} on a "
                f"batch of {batch_size}, where {limit:.2g} is allowed, so nothing was written. Try "
                "the other `format`."
            )
    return next(iter(differences.values()))


def _backend(format: str) -> Any:
    checks.choice("format", format, export_folder.FORMATS)
    try:
        return importlib.import_module(f"calib_jax.export.{format}_format")
    except ModuleNotFoundError as error:
        raise InputError(
            f"Exporting to ONNX needs {error.name}. Install the onnx extra, or run `pip install "
            "onnx onnxruntime`."
        ) from error
