"""A linear probe: a frozen backbone's features are computed once, and only its head is fitted."""

import math
import time
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import traverse_util

from calib_jax._jax import multihost, placement
from calib_jax._utils.storage import Json
from calib_jax.config.sections import ProbeConfig
from calib_jax.errors import DivergenceError, InputError
from calib_jax.evaluation.held_out import HeldOut
from calib_jax.evaluation.passes import Pass
from calib_jax.models.classifier import head_path
from calib_jax.models.forward_pass import Variables
from calib_jax.predictions.record import Predictions
from calib_jax.runs.scoring import Scorer, prefixed
from calib_jax.training import checkpoints, log
from calib_jax.training.linear_head import fit_heads
from calib_jax.training.run_writer import RunWriter, open_run


class LinearProbe:
    """Stands in for `Epochs`. It saves only at its end, so a stopped one begins again."""

    step = 0

    def __init__(
        self,
        config: ProbeConfig,
        held_out: HeldOut,
        scorer: Scorer,
        run: RunWriter,
        callback: Callable[[Json], Any],
        *,
        seed: int,
        starting_weights: Callable[[Variables], Variables | None],
        offsets: np.ndarray,
        is_balanced: bool,
    ):
        """While the head is fitted, the logits get `offsets`, and classes may weigh equally."""
        self._config, self._held_out, self._scorer, self._run = config, held_out, scorer, run
        self._callback, self._offsets, self._is_balanced = callback, offsets, is_balanced
        model, shape = held_out.classifier.model, held_out.data.description.input_shape
        fresh = jax.jit(
            lambda: dict(model.init(jax.random.key(seed), jnp.zeros((1, *shape)), train=False)),
            compiler_options={"xla_backend_optimization_level": 0},
        )()
        fresh = jax.device_get(fresh)
        self.variables = starting_weights(fresh) or fresh
        self._head = ("params", *head_path(model, fresh, shape, "A probe"))
        if (*self._head, "bias") not in traverse_util.flatten_dict(fresh):
            raise InputError("A probe needs a last nn.Dense layer that has a bias.")
        self.history: list[Json] = []
        self.outcome: Json = {}
        self._predictions: dict[str, Predictions] = {}

    def resume(self) -> None:
        multihost.say("Resuming from step 0")

    def predictions(self) -> dict[str, Predictions]:
        return self._predictions

    def train(self) -> None:
        started, mesh = time.perf_counter(), self._held_out.data.mesh
        features = self._held_out.frozen_features = self._features()
        flat = traverse_util.flatten_dict(self.variables)
        paths = [(*self._head, name) for name in ("kernel", "bias")]
        arrays = [flat[path] for path in paths]
        self.outcome, loss = multihost.on_first(lambda: self._choose_head(features, arrays))
        kernel, bias = multihost.arrays_of_first(arrays)
        variables = traverse_util.unflatten_dict(
            flat | dict(zip(paths, (kernel, bias), strict=True))
        )
        self._predictions = {
            name: self._held_out.of_split(name, values @ kernel + bias)
            for name, values in features.items()
            if name != "train"
        }
        validation = self._predictions["validation"]
        scores = prefixed("validation", self._scorer.score(validation.logits, validation.labels))
        seconds = time.perf_counter() - started
        self.history = [{"epoch": 1, "step": 0, "train/loss": loss, **scores, "seconds": seconds}]
        multihost.on_first(lambda: self._save(variables))
        self.variables = placement.replicate(variables, mesh)

    def _features(self) -> dict[str, np.ndarray]:
        held_out, mesh = self._held_out, self._held_out.data.mesh
        compute = Pass(held_out.classifier.features, mesh)
        variables, features = placement.replicate(self.variables, mesh), {}
        for name, examples in held_out.data.splits.items():
            multihost.say(f"Computing the features of {len(examples):,} {name} examples")
            total = math.ceil(len(examples) / held_out.batch_size)
            batches = multihost.progress_bar(held_out.batches(examples), total=total)
            features[name] = compute(variables, batches)
            if not np.isfinite(features[name]).all():
                raise DivergenceError(f"The network's features of the {name} split aren't finite.")
        return features

    def _choose_head(
        self, features: dict[str, np.ndarray], arrays: list[Any]
    ) -> tuple[Json, float]:
        """Puts the best head into `arrays`. Each is judged after calibration."""
        labels = self._held_out.data.splits["train"].labels
        weights = np.ones(len(self._offsets))
        if self._is_balanced:
            weights /= np.maximum(np.bincount(labels, minlength=len(weights)), 1)
        penalties, losses = self._config.penalties, []
        heads = list(fit_heads(features["train"], labels, weights, self._offsets, penalties))
        for head in heads:
            validation = self._held_out.of_split("validation", head.logits(features["validation"]))
            scores = self._scorer.score_splits({"validation": validation})
            losses.append(scores["validation/calibrated_negative_log_likelihood"])
        best = heads[int(np.argmin(losses))]
        arrays[:] = best.kernel, best.bias
        multihost.say(f"Of {len(heads)} penalties, {best.penalty:g} has the lowest validation NLL.")
        outcome = {"probe/penalty": best.penalty, "probe/penalties": [x.penalty for x in heads]}
        return outcome | {"probe/validation_nll": losses}, float(best.loss)

    def _save(self, variables: Variables) -> None:
        log.write(self._run.path, self.history)
        self._callback(dict(self.history[0]))
        with checkpoints.Writer(self._run.checkpoints, None) as writer:
            writer.save(open_run(self._run.path).final_step, {"variables": variables}, {})
