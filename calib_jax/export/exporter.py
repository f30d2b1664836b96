"""Exports a run, and checks the result against JAX before anything is written."""

import dataclasses
import functools
import importlib
import json
from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from etils import epath

from calib_jax._jax import platforms
from calib_jax._utils import checks, output_files, storage
from calib_jax._utils.storage import Json
from calib_jax.errors import InputError
from calib_jax.evaluation.predictor import Predictor
from calib_jax.experiment import load
from calib_jax.export import model_card
from calib_jax.images.pixels import to_model_inputs
from calib_jax.runs.stored_run import StoredRun

FORMATS = ("onnx", "stablehlo")
_CHECKED_BATCH_SIZES = (1, 3)
_PROBABILITY_TOLERANCE = 1e-4
_LOGIT_TOLERANCE = 1e-3  # relative to the largest, since a saturated probability hides any error
_EXPORT = output_files.Kind(
    "part of an export from calib_jax",
    lambda path: output_files.has_json_keys(path.parent / "model.json", "weights_sha256"),
)


def export_run(
    run_dir: epath.PathLike,
    output_dir: epath.PathLike,
    *,
    format: str = "onnx",
    model: nn.Module | None = None,
    target_risk: float | None = None,
    level: float = 0.95,
    coverage: float | None = None,
    per_class_coverage: bool = False,
    set_score: str = "lac",
) -> dict[str, Any]:
    """Writes `model.onnx` or `model.stablehlo`, and `model.json`, as `calib-jax export` does.

    The model takes uint8 `images` of shape `[N, H, W, C]`, for any N, and gives calibrated
    `probabilities` and raw `logits`. It computes in float32.

    Args:
      run_dir: a finished run.
      output_dir: the folder to write to.
      format: "onnx", which needs the `onnx` extra, or "stablehlo".
      model: the Linen module, if the run was given one in Python.
      target_risk, level: to add a cut-off to `model.json`, as for `calib-jax predict`.
      coverage, per_class_coverage, set_score: to add the thresholds of prediction sets.

    Returns:
      What `model.json` holds.

    Raises:
      InputError: if the network can't be converted, or if the converted one disagrees with JAX.
        Nothing is written then.
    """
    backend, run, folder = _backend(format), StoredRun.open(run_dir), storage.absolute(output_dir)
    if folder.exists() and not folder.is_dir():
        raise InputError(f"`output_dir` must be a folder, and {folder} is a file.")
    for file_name in ("model.json", f"model.{format}"):
        output_files.require_replaceable(folder / file_name, _EXPORT)
    predictor = load(run_dir, model=model)
    is_image = predictor.preprocessing or run.dataset.input_dtype == "uint8"
    name, dtype = ("images", np.uint8) if is_image else ("inputs", np.float32)
    inputs = jax.ShapeDtypeStruct((*jax.export.symbolic_shape("N"), *predictor.input_shape), dtype)
    card = model_card.describe(run, predictor, name, inputs)
    card["cutoff"] = model_card.cutoff(run, predictor, target_risk, level) if target_risk else None
    card["prediction_sets"] = None
    if coverage:
        sets = model_card.prediction_sets(run, predictor, coverage, per_class_coverage, set_score)
        card["prediction_sets"] = sets
    card["stablehlo"] = model_card.stablehlo_record(folder, format)
    _require_no_other_model(folder, format, card)
    content, card["largest_difference"] = checked_conversion(predictor, backend, name, inputs)
    description = storage.to_json(card, indent=1).encode()
    output_files.write(
        output_files.Output(folder / f"model.{format}", _EXPORT, content),
        output_files.Output(folder / "model.json", _EXPORT, description),
    )
    return json.loads(description)


def checked_conversion(
    predictor: Predictor, backend: Any, name: str, inputs: jax.ShapeDtypeStruct
) -> tuple[bytes, float]:
    """Returns the file's content, and its probabilities' largest difference from JAX's."""
    function, variables = _serving_function(predictor), jax.device_get(predictor.variables)
    with platforms.without_compiled_loops(), jax.default_matmul_precision("highest"):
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


def _serving_function(predictor: Predictor) -> Callable[[Any, jax.Array], dict[str, jax.Array]]:
    classifier = predictor.classifier
    if getattr(classifier.model, "dtype", None) == jnp.bfloat16:
        model = classifier.model.clone(dtype=jnp.float32)
        classifier = dataclasses.replace(classifier, model=model)

    def serve(variables: Any, inputs: jax.Array) -> dict[str, jax.Array]:
        logits = classifier.logits(variables, to_model_inputs(inputs))
        return {"probabilities": predictor.calibrator.apply(logits), "logits": logits}

    return serve


def _difference(actual: dict[str, Any], expected: dict[str, np.ndarray], batch_size: int) -> float:
    """Returns the largest difference of the probabilities, or refuses one that is too large."""
    logit_limit = _LOGIT_TOLERANCE * max(1.0, float(abs(expected["logits"]).max()))
    differences = {}
    for name, limit in (("probabilities", _PROBABILITY_TOLERANCE), ("logits", logit_limit)):
        ours, jaxs = np.asarray(actual[name]), expected[name]
        differences[name] = float(abs(ours - jaxs).max()) if ours.shape == jaxs.shape else np.inf
        if not differences[name] <= limit:
            raise InputError(
                f"The exported model's {name} differ from JAX's by {differences[name]:.2g} on a "
                f"batch of {batch_size}, where {limit:.2g} is allowed, so nothing was written. Try "
                "the other `format`."
            )
    return differences["probabilities"]


def _backend(format: str) -> Any:
    checks.choice("format", format, FORMATS)
    try:
        return importlib.import_module(f"calib_jax.export.{format}_format")
    except ModuleNotFoundError as error:
        raise InputError(
            f"Exporting to ONNX needs {error.name}. Install the onnx extra, or run `pip install "
            "onnx onnxruntime`."
        ) from error


def _require_no_other_model(folder: epath.Path, format: str, card: Json) -> None:
    """Both formats share one model.json, which must never describe another model than theirs."""
    others = [path for x in FORMATS if x != format and (path := folder / f"model.{x}").exists()]
    if not others:
        return
    path, wanted = folder / "model.json", json.loads(storage.to_json(card))
    stored = storage.from_json(path.read_bytes(), path) if path.exists() else {}
    if any(stored.get(key) != wanted[key] for key in ("weights_sha256", "calibration")):
        raise InputError(
            f"{others[0]} is another model. Remove it, or choose another `output_dir`."
        )
