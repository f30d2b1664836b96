"""The evaluations that a config can ask for on top of the plain scores."""

from calib_jax.experiment.extras import attacked, corrupted, mixed, other_distributions
from calib_jax.experiment.extras.trained import Extra
from calib_jax.experiment.run_data import RunData
from calib_jax.experiment.schema import Config


def plan(config: Config, data: RunData) -> list[Extra]:
    """Those that are asked for. What would fail after training is refused now."""
    modules = (other_distributions, corrupted, mixed, attacked)
    return [extra for module in modules for extra in module.plan(config, data)]
