"""Finds what the runs that a new run learns from have seen: `init_from`, and any teacher."""

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import numpy as np
from etils import epath

from calib_jax._jax import multihost, placement
from calib_jax._utils import text
from calib_jax._utils.storage import Json
from calib_jax.config import user_modules
from calib_jax.config.validation import freeze
from calib_jax.data import Dataset
from calib_jax.data.history import History
from calib_jax.data.preparation import prepare_data
from calib_jax.data.run_data import RunData
from calib_jax.data.stored import Files, StoredImages
from calib_jax.errors import InputError
from calib_jax.experiment.starting_weights import open_source
from calib_jax.runs.data_record import DataRecord
from calib_jax.runs.stored_run import StoredRun
from calib_jax.training.run_writer import find_run


@dataclasses.dataclass
class Lineage:
    """A run with no history.json has only fingerprints, so its splits are drawn again.

    `data` and `data_dir` are the new run's, and may still hold such a run's images.
    """

    data: Dataset | None
    data_dir: epath.PathLike | None
    _considered: set[str] = dataclasses.field(default_factory=set)

    def seen_by(self, runs: Sequence[str], existing: StoredRun | None = None) -> History | None:
        """All that these runs have seen, with the runs that they learned from. None for no runs.

        An `existing` run keeps the answer that it began with.
        """
        self._considered.update(runs)
        if existing:
            return inherited_by(existing)

        def merged() -> Json | None:
            found = [x for run in runs for x in self._histories(open_source(run), ())]
            return History.merged(found).to_json() if found else None

        stored = multihost.on_first(merged)
        return History.from_json(stored) if stored else None

    def require_unseen(self, data: RunData, runs: Sequence[str]) -> None:
        """Checks any of the runs that the user's code first opened after the splits were drawn."""
        later = multihost.on_first(lambda: [run for run in runs if run not in self._considered])
        if (history := self.seen_by(later)) and (splits := data.splits_seen_by(history)):
            raise InputError(
                f"Your code reads {text.listed(later)}, which has used images of this run's "
                f"{' and '.join(splits)} data. Load it in your method's factory, or name it in a "
                "key of that, and a run in a new `output_dir` will hold out other images."
            )

    def _histories(self, run: StoredRun, heirs: tuple[epath.Path, ...]) -> Iterator[History]:
        stored = run.read_history()
        yield History.from_json(stored["own"]) if stored else self._recovered(run)
        if stored and stored["inherited"]:
            yield History.from_json(stored["inherited"])
        elif init_from := freeze(run.config).init_from:
            source = find_run(init_from)
            if not source or source.path in heirs or not source.is_finished:
                raise InputError(
                    f"The run in {run.path} started from {init_from}, which is gone, so "
                    "what it was trained on can't be kept out of the held-out splits. Put that "
                    "run back, or train without this one."
                )
            yield from self._histories(source, (*heirs, run.path))

    def _recovered(self, run: StoredRun) -> History:
        config, before = freeze(run.config), run.dataset
        keys = config.data.replace(streaming=True)  # so that nothing is kept decoded
        places: list[tuple[Dataset | None, epath.PathLike | None]] = [(self.data, None)]
        if keys.name:
            user_modules.announce([keys.name], run.path)
            places = [(None, x) for x in dict.fromkeys([before.data_dir, self.data_dir])]
        elif self.data is None:
            places = []
        for data, data_dir in places:
            for select in _earlier_states(before):
                with contextlib.suppress(InputError), text.collecting_warnings(quiet=True):
                    mesh = placement.all_devices()
                    found = prepare_data(
                        keys, mesh, data, data_dir=data_dir, stored=before, select=select
                    )
                    now = found.description
                    is_whole = before.full_fingerprints in (None, now.full_fingerprints)
                    if now.fingerprints == before.fingerprints and is_whole:
                        return found.history()
        command = (
            f"calib-jax train --eval_only --output_dir={run.path} --data_dir=COPY"
            if keys.name
            else f"calib_jax.experiment.evaluate_run({str(run.path)!r}, data=COPY)"
        )
        raise InputError(
            f"An earlier release stored the run in {run.path} without a record of its training "
            "images, and its data has changed or moved, so they can't be kept out of the held-out "
            f"splits. With a copy of the data as it was, `{command}` adds the record. Otherwise, "
            "train without that run."
        )


def inherited_by(run: StoredRun) -> History | None:
    """What an existing run's splits had to avoid. Its copy outlives the earlier runs."""
    if not run.dataset.has_inherited_history:
        return None
    if not (inherited := (multihost.on_first(run.read_history) or {}).get("inherited")):
        raise InputError(
            f"The run in {run.path} has lost its history.json, which decides its splits. Restore "
            "it from a copy."
        )
    return History.from_json(inherited)


def _earlier_states(before: DataRecord) -> Iterator[Callable[[Dataset], Dataset]]:
    """Guesses at the data before images were added. The run's fingerprints check each."""
    yield lambda dataset: dataset
    for clock in ("st_mtime_ns", "st_ctime_ns", None):
        yield functools.partial(_oldest, before=before, clock=clock)


def _oldest(dataset: Dataset, before: DataRecord, clock: str | None) -> Dataset:
    """As many examples as the run had: the oldest files by this clock, or else the first rows."""
    sizes = {name: before.sizes.get(name, 0) for name in dataset.parts.keys() - {"train"}}
    sizes["train"] = sum(before.sizes.values()) - sum(sizes.values())
    names = before.class_names
    numbers = np.array(
        [names.index(x) if x in names else -1 for x in dataset.class_names], np.int32
    )
    parts = {}
    for name, part in dataset.parts.items():
        ages, images = np.arange(len(part)), part.inputs
        if clock and isinstance(images, StoredImages) and isinstance(images.store, Files):
            with contextlib.suppress(OSError):  # files in cloud storage stay in their order
                ages = np.array(
                    [getattr(Path(images.name(x)).stat(), clock) for x in range(len(part))]
                )
        part = part.take(np.sort(np.argsort(ages, kind="stable")[: sizes[name] or None]))
        if (numbers[part.labels] < 0).any():
            raise InputError("These examples have a class that the run didn't have.")
        parts[name] = part.replace(labels=numbers[part.labels])
    return dataset.replace(class_names=tuple(names), **parts)
