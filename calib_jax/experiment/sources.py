"""What `score` is given: finished runs, or models from outside, and the config that fits them."""

import dataclasses
import os
from collections.abc import Sequence
from typing import Any, Self

from calib_jax._jax import multihost
from calib_jax._utils import nested, storage
from calib_jax._utils.storage import Json
from calib_jax.config import user_modules
from calib_jax.config.fields import plain
from calib_jax.config.sections import HOOKS, Config
from calib_jax.config.validation import freeze
from calib_jax.errors import InputError
from calib_jax.experiment import preflight
from calib_jax.runs.files import HELD_OUT_SPLITS
from calib_jax.runs.stored_run import StoredRun
from calib_jax.training.run_writer import open_run


@dataclasses.dataclass(frozen=True)
class Sources:
    """Either all are `runs`, or none is.

    Attributes:
      records: what the scored run stores, as `StoredRun.sources`.
      function: the source that was passed as a Python object, if any.
    """

    records: list[Json]
    runs: list[StoredRun]
    function: Any = None

    @classmethod
    def open(cls, given: Any) -> Self:
        given = list(given) if isinstance(given, list | tuple) else [given]
        if not given:
            raise InputError(
                "Give a source to score: a run directory, several of them, an .onnx file, or "
                "module:function."
            )
        if any(map(callable, given)):
            if len(given) > 1:
                raise InputError("In an ensemble, name each function as 'module:function'.")
            return cls([{"kind": "function", "name": None, "fingerprint": None}], [], given[0])
        records, runs = [], []
        for name in map(os.fspath, given):
            if record := _outside(name):
                records.append(record)
            else:
                runs.append(open_run(name).require_finished())
                records.append(multihost.on_first(runs[-1].as_source))
        if len({(x["name"], x["fingerprint"]) for x in records}) < len(records):
            raise InputError("A source is given twice. Name each member of an ensemble once.")
        if runs and len(runs) < len(records):
            raise InputError(
                "An ensemble takes either runs or outside models. An outside model has usually "
                "trained on the images that a run holds out."
            )
        _require_same_held_out_data(runs)
        return cls(records, runs)

    def default_config(self) -> Json:
        """The first run's config, without what belongs to that run alone."""
        if not self.runs:
            raise InputError(
                "An ONNX file or a function needs a `config`, which names the data to score it on, "
                "such as cifar10/deterministic."
            )
        own = dict.fromkeys([*HOOKS, "run_name"]) | {"posthoc": {"name": None}}
        return freeze(self.runs[0].config).to_dict() | own

    def config(self, given: Any, *, has_data: bool) -> Config:
        values = self.default_config() if self.runs or given is None else {}
        for path, value in nested.flatten(plain({} if given is None else given)):
            section, key = nested.locate(values, path)
            section[key] = value
        values.setdefault("evaluation", {})["last_epochs"] = 1  # only the final weights are kept
        config = freeze(values)
        if not self.runs:
            data = config.data
            if data.held_out_from_test is None:
                data = data.replace(held_out_from_test=True)
            config = config.replace(data=data, init_from=None)
            return config.with_objects(method=True, model=True, data=has_data)
        first = self.runs[0]
        remedy = "`score` may change only posthoc.*, evaluation.* and inference.*."
        same_method = config.replace(posthoc=freeze(first.config).posthoc)
        return preflight.with_new_scoring(first, same_method, remedy).replace(
            posthoc=config.posthoc
        )

    def changes_since(self, run: StoredRun) -> list[str]:
        """The sources whose weights aren't those that the run was scored from."""
        before, now = ([_identity(x) for x in y] for y in (run.sources, self.records))
        if [kind for kind, _ in before] != [kind for kind, _ in now]:
            return ["The list of sources"]
        return [x["name"] for x, a, b in zip(self.records, before, now, strict=True) if a != b]


@multihost.together()
def default_config(given: Any) -> Json:
    """The config that `score` uses for these sources unless it is given one."""
    return Sources.open(given).default_config()


def _identity(source: Json) -> tuple[str, str | None]:
    """A run may be moved, since its weights are copied."""
    return source["kind"], source["fingerprint"] or source["name"]


def _outside(name: str) -> Json | None:
    is_folder = multihost.on_first(lambda: storage.absolute(name).is_dir())
    if name.lower().endswith(".onnx") and not is_folder:
        return {"kind": "onnx", "name": str(storage.absolute(name)), "fingerprint": None}
    if user_modules.is_reference(name) and not is_folder:
        return {"kind": "function", "name": name, "fingerprint": None}
    if not is_folder:
        raise InputError(
            f"{name} is not a run directory, an .onnx file or module:function. For any other "
            "checkpoint, write a function that loads it and maps images to logits."
        )
    return None


def _require_same_held_out_data(runs: Sequence[StoredRun]) -> None:
    def shared(run: StoredRun) -> Json:
        dataset = run.dataset
        return {
            "classes": dataset.class_names,
            "preprocessing": [dataset.input_shape, dataset.preprocessing],
            **{f"{x} split": dataset.fingerprints.get(x) for x in HELD_OUT_SPLITS},
            "inference.samples": run.results.num_samples,
        }

    for run in runs[1:]:
        if differing := [key for key, x in shared(run).items() if x != shared(runs[0])[key]]:
            raise InputError(
                f"{runs[0].path} and {run.path} can't form an ensemble, because they differ in "
                f"their {' and '.join(differing)}. Train the members with the same data keys."
            )
