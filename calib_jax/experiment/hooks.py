"""Tells a user's experiment tracker that a run has started, finished an epoch, or finished."""

import copy
from collections.abc import Callable
from typing import Any

from etils import epath

from calib_jax._jax import multihost
from calib_jax._utils.storage import Json
from calib_jax.config import user_modules, user_reads
from calib_jax.config.sections import HOOKS, Config

Hook = Callable[[dict[str, Any]], Any]


class Hooks:
    """Those that were passed in Python, and those that the config names, which it imports now."""

    def __init__(self, config: Config, **passed: Hook | None):
        self._config = config
        self._hooks = {key: [hook] if (hook := passed.get(key)) else [] for key in HOOKS}
        for key, hooks in self._hooks.items():
            if reference := getattr(config, key):
                hooks.append(user_modules.resolve_function(key, reference))

    def start(self, output_dir: epath.Path) -> None:
        config = self._config
        run = {"name": config.run_name or output_dir.name, "seed": config.seed}
        self._call("on_start", run | {"config": config.to_dict(), "output_dir": str(output_dir)})

    def epoch(self, record: Json) -> None:
        self._call("on_epoch", record)

    def finish(self, results: Json) -> Json:
        self._call("on_finish", results)
        return results

    def _call(self, key: str, argument: Json) -> None:
        if multihost.is_first():
            # What a hook reads is dropped, since it doesn't alter the run.
            with user_reads.recording(), multihost.together(False):
                for hook in self._hooks[key]:
                    hook(copy.deepcopy(argument))
