"""model.json: what an export's model takes and gives, and what its rule promises."""

import dataclasses
import hashlib

import jax
import numpy as np
from etils import epath

from calib_jax._utils import storage
from calib_jax._utils.storage import Json
from calib_jax.calibrators import AnswerCutoff, Identity
from calib_jax.data.preprocessing import Preprocessing
from calib_jax.evaluation.predictor import Predictor
from calib_jax.runs.stored_run import StoredRun
from calib_jax.serving import Rule, guarantees


def describe(
    run: StoredRun,
    predictor: Predictor,
    name: str,
    inputs: jax.ShapeDtypeStruct,
    outputs: list[str],
) -> Json:
    digest = hashlib.sha256()
    for leaf in jax.tree.leaves(predictor.variables):
        digest.update(np.asarray(leaf).tobytes())
    results, view, rule = run.results.values, predictor.preprocessing, predictor.rule
    return {
        "class_names": list(predictor.class_names),
        "input": {"name": name, "dtype": str(inputs.dtype), "shape": [None, *inputs.shape[1:]]},
        "outputs": outputs,
        "preprocessing": view and dataclasses.asdict(view),
        "resizing": view and _resizing(view),
        "calibration": _calibration(predictor),
        "guarantees": predictor.guarantees(),
        "cutoff": _cutoff(rule, "probabilities" in outputs),
        "prediction_sets": _prediction_sets(predictor),
        "unfamiliar": predictor.detector
        and {
            "rate": rule.calibrator.unfamiliar_rate,
            "num_held_out": len(predictor.detector.held_out_scores),
        },
        "test": {
            key.removeprefix("test/"): x for key, x in results.items() if key.startswith("test/")
        },
        "weights_sha256": digest.hexdigest(),
    }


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


def _calibration(predictor: Predictor) -> Json | None:
    if isinstance(predictor.calibrator, Identity) and not predictor.calibrator.prior:
        return None
    record = {"temperature": predictor.temperature, "biases": predictor.biases}
    return record | {"calibrated_by": predictor.rule.name}


def _cutoff(rule: Rule, has_probabilities: bool) -> Json | None:
    """`accept_above` is given only where that one comparison is the whole rule."""
    calibrator, confidence = rule.calibrator, None
    if not (cutoff := rule.cutoff):
        return None
    if not calibrator.prediction_sets and calibrator.decision_threshold is None:
        if isinstance(cutoff, AnswerCutoff):
            confidence = "max(probabilities)" if has_probabilities else None
        elif guarantees.cutoff_covers_the_answers(calibrator):
            confidence = "max(softmax(logits))"
    return {
        "accept_above": cutoff.threshold if confidence or cutoff.accepts_nothing else None,
        "confidence": confidence,
        "target_risk": cutoff.target_risk,
        "level": cutoff.level,
        "guarantee": " ".join(guarantees.of_cutoff(calibrator)),
    }


def _prediction_sets(predictor: Predictor) -> Json | None:
    calibrator = predictor.calibrator
    if not (sets := calibrator.prediction_sets):
        return None
    record = dataclasses.asdict(sets) | {"guarantee": " ".join(guarantees.of_sets(calibrator))}
    if sets.per_class:
        record["thresholds"] = [sets.thresholds[k] for k in predictor.rule_columns]
        record["num_rows"] = [sets.num_rows[k] for k in predictor.rule_columns]
    return record


def _resizing(view: Preprocessing) -> Json:
    """The preprocessing, with its sizes worked out, for a server in another language."""
    record = {
        "method": view.resizing,
        "height": view.height,
        "width": view.width,
        "mode": {1: "L", 3: "RGB"}.get(view.channels),
        "filter": view.filter.name.lower(),
        "intensity_range": view.intensity_range,
    }
    if view.resizing == "shorter_side":
        record["shorter_side"] = view.shorter_side
    elif view.resizing == "window":
        record |= {"center_crop": view.center_crop, "jpeg_draft_side": view.draft_side}
    return record
