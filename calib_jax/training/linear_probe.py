"""A linear probe: a frozen backbone's features are computed once, and only its head is fitted."""

import time
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import traverse_util
from tqdm import tqdm

from calib_jax._jax import multihost, placement
from calib_jax._utils.storage import Json
from calib_jax.config.sections import Config
from calib_jax.errors import DivergenceError, InputError
from calib_jax.evaluation.held_out import HeldOut
from calib_jax.evaluation.passes import Pass
from calib_jax.models.classifier import head_path
from calib_jax.models.forward_pass import Variables
from calib_jax.predictions.record import Predictions
from calib_jax.runs import checkpoints
from calib_jax.runs.directory import RunDirectory
from calib_jax.runs.scoring import Scorer, prefixed
from calib_jax.training.linear_head import fit_heads
from calib_jax.training.starting_weights import load_starting_weights
from calib_jax.types import Method


class LinearProbe:
    """Stands in for `Epochs`. It saves only at its end, so a stopped one begins again."""

    step = 0

    def __init__(
        self,
        config: Config,
        held_out: HeldOut,
        dataset: Json,
        scorer: Scorer,
        run: RunDirectory,
        callbacks: Sequence[Callable[[Json], Any]],
        offsets: np.ndarray,
    ):
        """`offsets` are added to the logits while the head is fitted."""
        self._config, self._held_out, self._scorer, self._run = config, held_out, scorer, run
        self._callbacks, self._offsets = callbacks, offsets
        model, shape = held_out.classifier.model, dataset["input_shape"]
        fresh = jax.jit(
            lambda: dict(
                model.init(jax.random.key(config.seed), jnp.zeros((1, *shape)), train=False)
            ),
            compiler_options={"xla_backend_optimization_level": 0},
        )()
        fresh = jax.device_get(fresh)
        self.variables = load_starting_weights(config, model, dataset, fresh) or fresh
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
        features = self._features()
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
        compute = Pass(held_out.classifier, mesh, output=held_out.classifier.features)
        variables, features = placement.replicate(self.variables, mesh), {}
        for name, examples in held_out.data.splits.items():
            multihost.say(f"Computing the features of {len(examples):,} {name} examples")
            total, is_hidden = (
                -(-len(examples) // self._config.evaluation.batch_size),
                None if multihost.is_first() else True,
            )
            batches = tqdm(held_out.batches(examples), total=total, leave=False, disable=is_hidden)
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
        if self._config.data.balance == "sampling":
            weights /= np.maximum(np.bincount(labels, minlength=len(weights)), 1)
        heads = list(
            fit_heads(
                features["train"], labels, weights, self._offsets, self._config.probe.penalties
            )
        )
        losses = [
            self._scorer.score_splits(
                {
                    "validation": self._held_out.of_split(
                        "validation", head.logits(features["validation"])
                    )
                }
            )["validation/calibrated_negative_log_likelihood"]
            for head in heads
        ]
        best = heads[int(np.argmin(losses))]
        arrays[:] = best.kernel, best.bias
        print(
            f"Of {len(heads)} penalties, {best.penalty:g} has the lowest validation NLL.",
            flush=True,
        )
        outcome = {"probe/penalty": best.penalty, "probe/penalties": [x.penalty for x in heads]}
        return outcome | {"probe/validation_nll": losses}, float(best.loss)

    def _save(self, variables: Variables) -> None:
        self._run.log.write(self.history)
        for callback in self._callbacks:
            callback(dict(self.history[0]))
        with checkpoints.Writer(self._run.checkpoints, None) as writer:
            writer.save(self._run.final_step(), {"variables": variables}, {})


def require_suitable(config: Config, method: Method, has_validation: bool) -> None:
    """Refuses the settings that a probe would have to ignore."""
    if not has_validation:
        raise InputError(
            "A probe chooses its penalty on validation data. Raise data.validation_size."
        )
    data = config.data
    ignored = {
        "a method other than erm": config.method.name != "erm" and method != Method(),
        "data.flip": data.flip,
        "data.crop_padding": data.crop_padding,
        "data.min_crop_area": data.min_crop_area < 1,
        "averaging.name": config.averaging.name,
        "sam_rho": config.sam_rho,
        "uncertainty.name": config.uncertainty.name,
        "keep_best": config.keep_best,
        "evaluation.last_epochs": config.evaluation.last_epochs > 1,
        "inference.samples": config.inference.samples > 1,
    }
    if names := [name for name, is_set in ignored.items() if is_set]:
        raise InputError(
            "A probe computes each image's features once and has no epochs, so it can't use "
            f"{names[0]}. Use custom/deterministic:probe as it is, or train a head step by step "
            "with the finetune recipe and --config.model.frozen_stages=-1."
        )
