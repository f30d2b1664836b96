"""Plans the evaluations that a config asks for, and runs those whose results are out of date."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from calib_jax._jax import multihost
from calib_jax._utils.storage import Json
from calib_jax._utils.text import listed
from calib_jax.config import user_modules, user_reads
from calib_jax.config.evaluation_keys import EvaluationConfig
from calib_jax.config.fields import plain
from calib_jax.config.sections import Config
from calib_jax.data.run_data import RunData
from calib_jax.errors import DivergenceError, InputError
from calib_jax.evaluation import (
    clean_splits,
    corrupted_sets,
    cost,
    mixup_inference,
    ood_detection,
    robustness,
    user_defined,
)
from calib_jax.evaluation.contract import Evaluation, TrainedModel
from calib_jax.evaluation.held_out import HeldOut
from calib_jax.experiment import input_fingerprints
from calib_jax.metrics import definitions
from calib_jax.models import Classifier
from calib_jax.models.forward_pass import Variables
from calib_jax.predictions.record import Predictions
from calib_jax.runs.results import Results
from calib_jax.runs.scoring import Scorer, calibrator_of
from calib_jax.training.run_writer import RunWriter


def _plan(config: Config, data: RunData, classifier: Classifier | None) -> list[Evaluation]:
    """The evaluations in the order that they run. Each `plan` refuses now what would fail later."""
    keys = config.evaluation
    has_members = config.inference.samples > 1 or bool(config.uncertainty.name)
    if classifier:
        has_members = classifier.has_uncertainties
        _require_traceable_if_needed(keys, classifier)
    return [
        *clean_splits.plan_uncertainty(data, has_members=has_members),
        *cost.plan(keys),
        *ood_detection.plan(keys, data, config.data.name),
        *corrupted_sets.plan(keys, data, config.data.name),
        *mixup_inference.plan(keys, config.method),
        *robustness.plan(keys, data),
        *user_defined.plan(keys),
    ]


def _require_traceable_if_needed(keys: EvaluationConfig, classifier: Classifier) -> None:
    needs = {
        "attack_eps needs gradients": keys.attack_eps,
        "cost needs the network's operations": keys.cost,
        "mixup_inference needs a network that JAX can compile": keys.mixup_inference != "off",
    }
    if not classifier.is_traceable and (need := next((k for k, x in needs.items() if x), None)):
        raise InputError(
            f"evaluation.{need}, but an ONNX file or a function gives only logits. Turn it off."
        )


class Suite:
    """Everything that a run measures. Creating it checks the config against the data.

    `classifier` is given if it exists already, and is checked too.
    """

    def __init__(self, config: Config, data: RunData, classifier: Classifier | None = None):
        self._config, self._data, keys = config, data, config.evaluation
        self.scorer = Scorer(
            num_bins=keys.num_bins,
            threshold=keys.threshold,
            temperature_objective=keys.temperature_objective,
            user_metrics=user_defined.load_metrics(keys.metrics),
            has_biases=bool(config.data.balance),
        )
        with user_reads.recording() as self._opened:
            self._evaluations = _plan(config, data, classifier)
        names = [clean_splits.NAME, *(evaluation.name for evaluation in self._evaluations)]
        for evaluation in self._evaluations:
            if names.count(evaluation.name) > 1:
                raise InputError(f"Two evaluations are called {evaluation.name}. Rename one.")
            if evaluation.check:
                evaluation.check(data.splits)
        self._user_code = user_modules.fingerprints(keys.references())

    def held_out(self, classifier: Classifier) -> HeldOut:
        batch_size, steps = self._config.evaluation.batch_size, self._config.steps_per_dispatch
        return HeldOut(classifier, self._data, batch_size, steps)

    def run(
        self,
        held_out: HeldOut,
        variables: Variables,
        predictions: Mapping[str, Predictions],
        directory: RunWriter,
        results: Results,
        *,
        keeps_progress: bool = False,
    ) -> Results:
        """Returns `results` brought up to date, given the predictions on the held-out splits.

        If it `keeps_progress`, each evaluation is stored as it ends, and `results` may be those.
        """
        if not all(np.isfinite(p.logits.max(axis=1)).all() for p in predictions.values()):
            raise DivergenceError("The trained network's output isn't finite on held-out data.")
        config = self._config
        # Whoever gives a finished run the same keys again wants them computed afresh.
        is_repeated = results.config == config.scoring_sections() and not keeps_progress
        may_reuse = not is_repeated and self._may_reuse(results)
        if keeps_progress and not may_reuse:
            results = results.without(results.evaluations)
        results = self._without_incomparable(results)
        last_epochs = config.evaluation.last_epochs
        earlier_epochs = config.earlier_kept_epochs if last_epochs > 1 else None
        with user_reads.recording(self._opened):
            clean = clean_splits.score(self.scorer, predictions, directory, earlier_epochs)
        settings = self._shared_settings() | {"last_epochs": last_epochs}
        results = results.with_evaluation(clean_splits.NAME, settings, clean)
        trained = TrainedModel(
            classifier=held_out.classifier,
            variables=variables,
            temperature=clean.get("temperature"),
            calibrator=calibrator_of(clean),
            class_names=held_out.data.class_names,
            predictions=predictions,
            held_out=held_out,
            scorer=self.scorer,
            save=directory.write_predictions if config.evaluation.save_logits else None,
        )
        for evaluation in self._evaluations:
            settings = self._shared_settings(evaluation.uses_calibration)
            settings |= plain(evaluation.settings)
            if not (may_reuse and results.is_current(evaluation.name, settings)):
                with user_reads.recording(self._opened):
                    values = _storable(evaluation.name, evaluation.run(trained))
                results = results.with_evaluation(evaluation.name, settings, values)
                if keeps_progress:
                    directory.write_progress(self._described(results, directory))
        if not directory.has_detector() and trained.run_detector:
            directory.write_detector(trained.run_detector.encode)
        return self._described(results, directory)

    def _described(self, results: Results, directory: RunWriter) -> Results:
        described = [*self.scorer.user_metrics, *(m for x in self._evaluations for m in x.metrics)]
        return results.replace(
            config=self._config.scoring_sections(),
            metrics=results.metrics | {x.name: definitions.to_json(x) for x in described},
            user_code=self._user_code,
            user_inputs=self._inputs(results, directory),
        )

    @multihost.first_host_only
    def _inputs(self, results: Results, run: RunWriter) -> Json:
        """Fingerprints of what the user's metrics and evaluations read, now or for kept results."""
        on_import = user_modules.opened_on_import(self._user_code)
        paths = input_fingerprints.read_by(on_import) | input_fingerprints.read_by(self._opened)
        arguments = [evaluation.settings.get("arguments") for evaluation in self._evaluations]
        paths = paths.union(input_fingerprints.named_in(arguments), results.user_inputs)
        return input_fingerprints.fingerprints(paths - self._opened.written - {str(run.path)})

    def _shared_settings(self, uses_calibration: bool = True) -> Json:
        settings = {"inference_samples": self._config.inference.samples}
        if uses_calibration:
            names = ("num_bins", "threshold", "temperature_objective")
            settings |= {name: getattr(self.scorer, name) for name in names}
        return settings

    def _may_reuse(self, results: Results) -> bool:
        """Not if each evaluation now has other metrics to compute, or logits to save."""
        before, now = results.config.get("evaluation", {}), self._config.evaluation
        return (
            tuple(before.get("metrics", ())) == now.metrics
            and (before.get("save_logits") or not now.save_logits)
            and not user_modules.changed(results.user_code, self._user_code)
            and not multihost.on_first(lambda: input_fingerprints.changed(results.user_inputs))
        )

    def _without_incomparable(self, results: Results) -> Results:
        removed = results.incomparable(self._shared_settings())
        planned = {clean_splits.NAME, *(evaluation.name for evaluation in self._evaluations)}
        if dropped := [name for name in removed if name not in planned]:
            multihost.say(
                f"The results of {listed(dropped)} are removed, because they used other bins, "
                "another temperature or other samples, and the config no longer asks for them."
            )
        return results.without(removed)


def _storable(name: str, returned: Any) -> Json:
    """An evaluation's results as JSON values, under their full keys."""
    if not isinstance(returned, Mapping):
        raise InputError(
            f"The evaluation {name} must return a dict of results, not {returned!r:.80}."
        )
    values = {}
    for key, value in returned.items():
        if not isinstance(key, str) or np.asarray(value).dtype.kind not in "biufU":
            raise InputError(
                f"The evaluation {name} must return numbers, text or lists of them by name, but "
                f"its {key!r} is {value!r:.80}."
            )
        values[key if "/" in key else f"{name}/{key}"] = np.asarray(value).tolist()
    return values
