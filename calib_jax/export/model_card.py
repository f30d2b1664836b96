"""model.json: everything that a server needs to know besides the model's own file."""

import dataclasses
import hashlib

import jax
import numpy as np
from etils import epath

from calib_jax._utils import storage
from calib_jax._utils.storage import Json
from calib_jax.calibrators import BiasedTemperature
from calib_jax.data.preprocessing import Preprocessing
from calib_jax.evaluation import guarantees
from calib_jax.evaluation.predictor import Predictor
from calib_jax.runs.stored_run import StoredRun


def describe(run: StoredRun, predictor: Predictor, name: str, inputs: jax.ShapeDtypeStruct) -> Json:
    digest = hashlib.sha256()
    for leaf in jax.tree.leaves(predictor.variables):
        digest.update(np.asarray(leaf).tobytes())
    results, view = run.results.values, predictor.preprocessing
    calibration = {"temperature": predictor.temperature, "biases": predictor.biases}
    return {
        "class_names": list(predictor.class_names),
        "input": {"name": name, "dtype": str(inputs.dtype), "shape": [None, *inputs.shape[1:]]},
        "outputs": ["probabilities", "logits"],
        "resizing": _resizing(view) if view else None,
        "calibration": None if predictor.temperature is None else calibration,
        "test": {
            key.removeprefix("test/"): x for key, x in results.items() if key.startswith("test/")
        },
        "weights_sha256": digest.hexdigest(),
    }


def cutoff(run: StoredRun, predictor: Predictor, target_risk: float, level: float) -> Json:
    fitted, sentence = guarantees.cutoff_of(run, predictor.calibrator, target_risk, level)
    is_biased = isinstance(predictor.calibrator, BiasedTemperature)
    return {
        "accept_above": fitted.raw_confidence if fitted else 1.0,
        "confidence": "max(probabilities)" if is_biased else "max(softmax(logits))",
        "target_risk": target_risk,
        "level": level,
        "guarantee": sentence,
    }


def prediction_sets(
    run: StoredRun, predictor: Predictor, coverage: float, per_class: bool, score: str
) -> Json:
    """APS and RAPS aren't randomised here, so that a server needs no random draws."""
    rule, sentence = guarantees.sets_of(
        run,
        predictor.calibrator,
        coverage=coverage,
        per_class=per_class,
        score=score,
        randomized=False,
    )
    return {**dataclasses.asdict(rule), "guarantee": sentence}


def stablehlo_record(folder: epath.Path, format: str) -> Json | None:
    """The versions of JAX that can run the folder's model.stablehlo, once `format` is written."""
    if format == "stablehlo":
        return {
            "jax_version": jax.__version__,
            "compatibility": (
                "JAX promises that model.stablehlo runs on a jaxlib up to 6 months newer or 3 "
                f"weeks older than JAX {jax.__version__}. For any other, export the run again."
            ),
        }
    # Both formats share one model.json, so an ONNX export keeps the other file's record.
    if (folder / "model.stablehlo").exists() and (path := folder / "model.json").exists():
        return storage.from_json(path.read_bytes(), path).get("stablehlo")
    return None


def _resizing(view: Preprocessing) -> Json:
    """The fields, and the same steps as Pillow code that turns `image` into the network's input."""
    (height, width, channels), size = view.shape, (view.width, view.height)
    mode = {1: "L", 3: "RGB"}.get(channels)
    steps = [f"image.draft(None, {(view.draft_side,) * 2})"] if view.draft_side else []
    steps += ["image = ImageOps.exif_transpose(image).convert('RGB')", "w, h = image.size"]
    record = {"method": view.resizing, "height": height, "width": width, "mode": mode}
    record["filter"] = view.filter.name.lower()
    if view.resizing == "stretch":
        steps.append(f"image = image.resize({size}, Image.Resampling.{view.filter.name})")
    elif view.resizing == "shorter_side":
        record["shorter_side"] = side = view.shorter_side
        steps += [
            f"w, h = {side} * w // min(w, h), {side} * h // min(w, h)",
            f"x, y = (w - {width}) // 2, (h - {height}) // 2",
            f"image = image.resize((w, h), Image.Resampling.{view.filter.name})",
            f"image = image.crop((x, y, x + {width}, y + {height}))",
        ]
    else:
        record |= {"center_crop": view.center_crop, "jpeg_draft_side": view.draft_side}
        steps += [
            f"scale = {view.center_crop} * min(h / {height}, w / {width})",
            f"x, y = max(w - scale * {width}, 0) / 2, max(h - scale * {height}, 0) / 2",
            f"image = image.resize({size}, Image.Resampling.BICUBIC, (x, y, w - x, h - y))",
        ]
    steps += ["image = image.convert('L')"] if mode == "L" else []
    # Pillow can't take these first steps for deep images, or for other numbers of channels.
    is_ordinary = mode and not view.intensity_range
    return record | {
        "intensity_range": view.intensity_range,
        "pillow": steps if is_ordinary else None,
    }
