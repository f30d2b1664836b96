"""A run's rule, as `evaluate RUN` shows it, for `predict` and `export`."""

from calib_jax.audit import calibration, held_out_rows, readers, rule_results
from calib_jax.audit.request import Request, Settings
from calib_jax.calibrators import Identity
from calib_jax.errors import InputError
from calib_jax.predictions.readers.options import ReadOptions
from calib_jax.runs.stored_run import StoredRun
from calib_jax.serving import Rule


def rule_of_run(run: StoredRun, request: Request, settings: Settings) -> Rule:
    """Fits it, or else loads `load_calibrator` and checks that it is this model's."""
    options, names = ReadOptions(), tuple(run.dataset.class_names)
    if request.load_calibrator:
        if request.target_risk or request.set_coverage:
            raise InputError(
                "`load_calibrator` brings its own cut-off and sets, so give neither `target_risk` "
                "nor `coverage` with it."
            )
        return Rule(calibration.load(request, readers.no_rows_of(run)))
    has_test = "test" in run.saved_splits()
    scored = readers.of_run(run, "test", options) if has_test else readers.no_rows_of(run)
    held_out = readers.held_out_of(run, options=options) or held_out_rows.nothing(scored, request)
    if (request.target_risk or request.set_coverage) and not (
        has_test or (held_out and held_out.unseen)
    ):
        raise InputError(
            "A cut-off or prediction sets need data that training never saw, and this run has no "
            "calibration or test split. Train with `config.data.calibration_size=N`."
        )
    fit = calibration.fit(scored, held_out, request, options, settings)
    if has_test:
        rule_results.measure(fit.as_deployed(scored), fit, settings.level)
    return (
        fit.rule
        if fit.calibrator
        else Rule(calibration.with_unfamiliar_rate(Identity(class_names=names), request))
    )
