"""Finds a finished run's detector of unfamiliar inputs, or fits one from its data."""

import contextlib
import hashlib
import json

import flax.linen as nn
from etils import epath

from calib_jax import unfamiliar
from calib_jax._jax import placement
from calib_jax._utils import storage
from calib_jax._utils.text import collecting_warnings, notify
from calib_jax.config import user_modules
from calib_jax.config.validation import freeze
from calib_jax.errors import InputError
from calib_jax.evaluation import familiarity
from calib_jax.evaluation.held_out import HeldOut
from calib_jax.experiment import assembly, lineage
from calib_jax.models import Classifier
from calib_jax.models.features import has_features
from calib_jax.models.forward_pass import Variables
from calib_jax.runs.stored_run import StoredRun


def detector_of(
    run: StoredRun, classifier: Classifier, variables: Variables, model: nn.Module | None
) -> unfamiliar.Detector | str:
    """Returns the detector, or else the reason why there is none. The run is never changed."""
    if classifier.weights != freeze(run.config).weights:
        return "these are not the weights that the run's results describe."
    if stored := run.read_detector():
        return stored[0]
    if not classifier.is_traceable:
        return "an ONNX file or a function gives no features."
    if not has_features(classifier, variables, run.dataset.input_shape):
        return "the network has no features, since its logits don't come from an nn.Dense layer."
    if set(run.dataset.sizes) == {"train"}:
        return "the run has no held-out images. Train with `config.data.validation_size=N`."
    identity = [run.weights_fingerprint(), classifier.weights, run.dataset.fingerprints]
    name = hashlib.sha256(json.dumps(identity).encode()).hexdigest()[:32]
    if (cache := epath.Path(storage.cache_folder() / f"detectors/{name}.npz")).exists():
        with contextlib.suppress(InputError):  # a damaged one is simply made again
            return unfamiliar.decode(cache.read_bytes(), cache)[0]
    try:
        fitted = _fitted_from_data(run, classifier, variables, model)
    except InputError as error:
        return (
            f"the run stored no detector, and its data can't be read ({error}) To add one, run "
            f"`calib-jax train --eval_only --output_dir={run.path} --data_dir=ORIGINAL_DATA`."
        )
    if not fitted:
        return "no class has two training images."
    content = unfamiliar.encode(fitted.detector)
    with contextlib.suppress(OSError):  # a read-only cache only costs time
        storage.write_atomically(cache, content)
    return unfamiliar.decode(content, cache)[0]


def _fitted_from_data(
    run: StoredRun, classifier: Classifier, variables: Variables, model: nn.Module | None
) -> familiarity.RunDetector | None:
    config = freeze(run.config)
    if config.data.name is None:
        raise InputError("It was passed in Python.")
    user_modules.announce([config.data.name], run.path)
    with collecting_warnings(quiet=True):  # the run has them already
        data = assembly.build_data(config, run, lineage.inherited_by(run), model, None, None, False)
    notify(
        "The run stored no detector of unfamiliar images, so one is fitted now from its data, and "
        "cached. To skip that, set `unfamiliar_rate=0`."
    )
    held_out = HeldOut(classifier, data, config.evaluation.batch_size, config.steps_per_dispatch)
    return familiarity.fit(held_out, placement.replicate(placement.to_host(variables), data.mesh))
