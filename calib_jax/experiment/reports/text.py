"""What a run prints: its opening lines, and its results as tables."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from tabulate import tabulate

from calib_jax._utils.storage import Json
from calib_jax._utils.text import listed, printable
from calib_jax.config.sections import Config
from calib_jax.data import intensities
from calib_jax.metrics.definitions import METRICS, OOD_MEASURES, OOD_SCORES, RUN_METRICS, Metric
from calib_jax.models.forward_pass import Variables
from calib_jax.runs import corruption_scores, keys
from calib_jax.runs.data_record import DataRecord
from calib_jax.runs.results import Results
from calib_jax.runs.scoring import BIASES

_MAX_CLASSES_SHOWN = 20
_UNDER_CORRUPTION = ("accuracy", "nll", "ece", "calibrated_nll", "calibrated_ece")


class Table(NamedTuple):
    title: str
    header: list[str]
    rows: list[list[str]]
    note: str


def opening(config: Config, dataset: DataRecord, variables: Variables, run_path: Any) -> str:
    """Says what is about to be trained, on what, and where."""
    method, model = config.method.name or "your method", config.model.name or "your model"
    method = "a linear probe" if config.probe.enabled else method
    if isinstance(augmentation := config.method.arguments.get("augmentation"), dict):
        method += f" ({augmentation['name']})"
    if config.uncertainty.name:
        model += f" as {config.uncertainty.name}"
    lines = _about_the_data(f"Training {method}", dataset)
    devices = jax.devices()
    batches = f"Batch {config.batch_size} on {len(devices)} x {devices[0].device_kind}"
    if jax.process_count() > 1:
        batches += f" of {jax.process_count()} hosts"
    batches += f", {config.dtype}"
    if "batch_stats" in variables:
        pooled = len(devices) if config.sync_batch_norm else 1
        batches += f"; BatchNorm over {pooled * config.slice_size(len(devices))} examples"
    num_parameters = sum(leaf.size for leaf in jax.tree.leaves(variables["params"]))
    lines.append(f"Network: {model}, {num_parameters:,} parameters. {batches}.")
    if config.data.balance:
        lines.append(f"The classes are balanced by {config.data.balance.replace('_', ' ')}.")
    if config.init_from:
        lines.append(f"Its weights start from the run in {config.init_from}.")
    if dataset.has_inherited_history:
        lines.append("No held-out image is one that an earlier run it learns from was trained on.")
    summary = "\n".join(map(printable, [*lines, f"Run directory: {run_path}"]))
    return f"{summary}\n\n{_as_text(_counts_table(dataset))}\n" if dataset.class_counts else summary


def scoring_opening(
    config: Config, dataset: DataRecord, sources: Sequence[Json], run_path: Any
) -> str:
    lines = _about_the_data(f"Scoring {scored_predictor(sources, config.posthoc.name)}", dataset)
    return "\n".join(map(printable, [*lines, f"Run directory: {run_path}"]))


def scored_predictor(sources: Sequence[Json], posthoc: str | None) -> str:
    names = [source["name"] or "your function" for source in sources]
    predictor = f"the ensemble of {listed(names)}" if len(names) > 1 else names[0]
    return f"{predictor} with {posthoc}" if posthoc else predictor


def _about_the_data(action: str, dataset: DataRecord) -> list[str]:
    sizes = ", ".join(f"{n:,} {name}" for name, n in reversed(dataset.sizes.items()))
    shape, names = " x ".join(map(str, dataset.input_shape)), dataset.class_names
    lines = [
        f"{action} on {dataset.name} ({sizes})",
        f"Inputs: {shape}, in {len(names):,} classes: {listed(names)}.",
        *dataset.notes,
    ]
    if window := (dataset.preprocessing or {}).get("intensity_range"):
        lines.append(f"Deep images are scaled to 8 bits over {intensities.describe(window)}.")
    return lines


def results_text(results: Results, dataset: DataRecord) -> str:
    """Each class's recall is printed only for a user's own, or imbalanced, data."""
    recalls = recall_tables(results, dataset) if dataset.class_counts else []
    return "\n\n".join(map(_as_text, [*tables(results), *recalls]))


def recall_tables(results: Results, dataset: DataRecord) -> list[Table]:
    """Each class's recall on the test split, or else on validation. Of many, only the lowest."""
    values, names = results.values, dataset.class_names
    split = next((x for x in ("test", "validation") if f"{x}/recall_by_class" in values), None)
    if split is None:
        return []
    titles = {"recall_by_class": "Raw recall", "calibrated_recall_by_class": "Calibrated recall"}
    columns = {
        x: np.array(values[f"{split}/{key}"], float)
        for key, x in titles.items()
        if f"{split}/{key}" in values
    }
    shown, note = _lowest(columns["Raw recall"], "recall")
    rows = [
        [split, names[k], *(METRICS["recall"].format(x[k]) for x in columns.values())]
        for k in shown
    ]
    return [Table("Recall of each class", ["", "Class", *columns], rows, note)]


def _counts_table(dataset: DataRecord) -> Table:
    counts = dict(reversed((dataset.class_counts or {}).items()))
    shown, note = _lowest(np.array(counts["train"]), "number of training examples")
    rows = [["", dataset.class_names[k], *(f"{x[k]:,}" for x in counts.values())] for k in shown]
    if groups := dataset.num_groups:
        rows.append(["", "(groups)", *(f"{groups[x]:,}" if x in groups else "" for x in counts)])
    return Table("Examples of each class", ["", "Class", *counts], rows, note)


def _lowest(values: np.ndarray, measure: str) -> tuple[list[int], str]:
    """The classes to show, and a note if those aren't all."""
    if len(values) <= _MAX_CLASSES_SHOWN:
        return list(range(len(values))), ""
    note = (
        f"These are the {_MAX_CLASSES_SHOWN} of {len(values):,} classes with the lowest {measure}."
    )
    return np.argsort(values, kind="stable")[:_MAX_CLASSES_SHOWN].tolist(), note


def _as_text(table: Table) -> str:
    alignment = ["left", "left", *["right"] * (len(table.header) - 2)] if table.rows else None
    header, *rows = (list(map(printable, row)) for row in (table.header, *table.rows))
    grid = tabulate(rows, header, disable_numparse=True, colalign=alignment)
    return f"{grid}\n\n{table.note}".rstrip()


def tables(results: Results) -> list[Table]:
    others = _corruption_table(results.values), _detection_table(results), _other_table(results)
    return [_scores_table(results), *(table for table in others if table.rows)]


def _columns(results: Results) -> list[Metric]:
    """The metrics that the splits were scored with: ours, then the user's."""
    described = [keys.describe(key, results.metrics) for key in results.keys_of("splits")]
    own = [key.metric for key in described if key.metric.name in results.metrics]
    return [*RUN_METRICS, *dict.fromkeys(own)]


def _scored_subsets(values: Json) -> list[str]:
    names = [key.removesuffix("/num_examples") for key in values if key.endswith("/num_examples")]
    scored = [name for name in names if f"{name}/ece" in values]
    return sorted(scored, key=lambda name: not name.startswith("test"))


def _scores_table(results: Results) -> Table:
    """A raw and a calibrated row for each set of examples that was scored."""
    values, metrics, rows = results.values, _columns(results), []
    for subset in _scored_subsets(values):
        for title, prefix in (("raw", ""), ("calibrated", "calibrated_")):
            if f"{subset}/{prefix}ece" in values:
                raw = {x.name: values.get(f"{subset}/{x.name}", math.nan) for x in metrics}
                cells = [
                    x.format(values.get(f"{subset}/{prefix}{x.name}", raw[x.name])) for x in metrics
                ]
                rows.append([subset, title, f"{values[f'{subset}/num_examples']:,.0f}", *cells])
    notes = [_temperature_note(values)]
    if "best_epoch" in values:
        notes.insert(0, f"These are of epoch {values['best_epoch']}, the best on validation.")
    if results.num_samples > 1:
        notes.append(f"Each prediction is the mean of {results.num_samples} dropout samples.")
    return Table(
        "Results", ["", "", "Examples", *(x.title for x in metrics)], rows, " ".join(notes)
    )


def _temperature_note(results: Json) -> str:
    if "temperature" not in results:
        return "No temperature was fitted, because the run has no validation set."
    split = "calibration" if "calibration/num_examples" in results else "validation"
    biases = " and a bias for each class" if BIASES in results else ""
    note = (
        f"Calibrated rows use a temperature of {results['temperature']:.3f}{biases}, fitted on "
        f"{split}."
    )
    if not results.get("temperature_converged", True):
        note += " That fit did not converge."
    for key, value in results.items():
        if key.endswith("/temperature"):
            note += f" For {key.removesuffix('/temperature')} it is {value:.3f}."
    return note


def _corruption_table(results: Json) -> Table:
    columns = {name: keys.describe(name) for name in _UNDER_CORRUPTION}
    levels = {**{str(level): str(level) for level in range(1, 6)}, "corrupted": "all"}
    rows = [
        [title, label]
        + [
            key.metric.format(results.get(f"{family}/{name}_{mean}_{level}", math.nan))
            for name, key in columns.items()
        ]
        for (family, mean), title in corruption_scores.means_in(results).items()
        for level, label in levels.items()
        if f"{family}/accuracy_{mean}_{level}" in results
    ]
    header = ["Corruptions", "Severity", *(key.title for key in columns.values())]
    note = "Each type and severity is scored alone, and then averaged. results.json has them all."
    return Table("Under corruption", header, rows, note)


def _detection_table(results: Results) -> Table:
    def cell(name: str, metric: str) -> str:
        return f"{results.values.get(f'{name}/{metric}', math.nan):.2%}"

    def titles(name: str) -> dict[str, str]:
        """Ours in their usual order, and then a user's own."""
        prefix = f"{name}/auroc_"
        scores = [x.removeprefix(prefix) for x in results.values if x.startswith(prefix)]
        return {x: OOD_SCORES.get(x, x) for x in (*OOD_SCORES, *scores) if x in scores}

    rows = [
        [name.removeprefix("ood/"), title, *(cell(name, f"{x}_{score}") for x in OOD_MEASURES)]
        for name in results.evaluations
        if name.startswith("ood/")
        for score, title in titles(name).items()
    ]
    header = ["Other distribution", "Score", *OOD_MEASURES.values()]
    note = "The other distribution is the positive class, and the test set the negative."
    return Table("Out-of-distribution detection", header, rows, note)


def _other_table(results: Results) -> Table:
    """The numbers that no other table shows, such as those of a user's own evaluation."""
    scored = _scored_subsets(results.values)
    shown = {"num_examples", *(metric.name for metric in _columns(results))}
    rows = []
    for name in results.evaluations:
        if name.startswith("ood/"):
            continue
        for stored in results.keys_of(name):
            key, value = keys.describe(stored, results.metrics), results.values[stored]
            is_shown = key.corruption or (key.subset in scored and key.metric.name in shown)
            is_bookkeeping = key.metric.name.startswith(("temperature", "examples_"))
            if type(value) in (int, float) and not (is_shown or is_bookkeeping):
                rows.append(
                    [key.subset, key._replace(subset="test").title, key.metric.format(value)]
                )
    return Table("Other results", ["", "", "Value"], rows, "")
