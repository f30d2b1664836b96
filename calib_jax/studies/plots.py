"""A study's plots, laid out for its page or for a column of a paper."""

import collections
import dataclasses
import textwrap
from collections.abc import Iterator, Sequence
from typing import Any

import matplotlib
import numpy as np
from etils import epath
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from calib_jax import metrics, plots
from calib_jax._utils.pages import new_figure
from calib_jax._utils.storage import Json
from calib_jax._utils.text import printable
from calib_jax.config.validation import freeze
from calib_jax.metrics.arrays import softmax
from calib_jax.runs import corruption_scores
from calib_jax.runs.scoring import calibrator_of, scaled_logits
from calib_jax.runs.stored_run import StoredRun
from calib_jax.studies import summary
from calib_jax.studies.summary import Block, Row

Figures = Iterator[tuple[str, Figure]]
_WIDTH, _DIAGRAMS_ACROSS = 12, 4
COLUMN_WIDTH = 3.25  # inches, as in the two-column styles of CVPR and ICML
_THRESHOLDS = np.arange(20) / 20


def figures(root: epath.Path, blocks: Sequence[Block], *, for_paper: bool = False) -> Figures:
    """Each plot with its title. `for_paper` gives each panel a figure of a column's width."""
    for block in blocks:
        for title, figure in _Drawing(root, block, for_paper).figures():
            yield f"{title}: {block.title}" if len(blocks) > 1 else title, figure


@dataclasses.dataclass
class _Drawing:
    root: epath.Path
    block: Block
    for_paper: bool

    def figures(self) -> Figures:
        if self._trained:
            yield from self._accuracy_against_ece()
            yield from self._reliability()
            yield from self._thresholds()
            yield from self._severity()
            yield from self._learned_confidence()
            yield from self._swept()

    @property
    def _trained(self) -> list[Row]:
        """The rows with run directories of their own."""
        return [x for x in self.block.rows if x.runs and x.runs[0].folder and not x.is_scaled]

    def _panels(self, count: int, height: float) -> Sequence[Axes]:
        if self.for_paper:
            return [new_figure(1, width=COLUMN_WIDTH, height=2.3)[1][0] for _ in range(count)]
        return new_figure(count, width=_WIDTH, height=height)[1]

    def _with_legend(self, title: str, axes: Sequence[Axes], detail: str = "") -> Figures:
        """The figure of these panels or, for a paper, each panel's own."""
        for ax in axes if self.for_paper else axes[:1]:
            figure = ax.figure
            assert isinstance(figure, Figure)
            _legend(figure, ax, is_below=self.for_paper)
            if self.for_paper:
                panel = (ax.get_title() or ax.get_xlabel()) if len(axes) > 1 else ""
                ax.set(ylabel=ax.get_ylabel() or ax.get_title(), title="")
                yield f"{title} {panel}", figure
            else:
                yield title + detail, figure

    def _stored_runs(self, row: Row) -> list[StoredRun]:
        return [StoredRun.open(self.root / run.folder) for run in row.runs]

    def _results(self, row: Row) -> list[Json]:
        return [run.results.values for run in self._stored_runs(row)]

    def _style(self, row: Row) -> Json:
        index = [other.title for other in self.block.rows].index(row.title)
        color = matplotlib.colormaps["tab10"](index % 10)
        return {"color": color, "marker": "osD^v"[index // 10 % 5]}

    def _plot(self, ax: Axes, row: Row, *points: Any, **options: Any) -> None:
        ax.plot(*points, label=printable(row.title), **self._style(row), **options)

    def _accuracy_against_ece(self) -> Figures:
        axes = self._panels(2, height=4.4)
        rows = [row for row in self.block.rows if row.runs and not row.is_scaled]
        for ax, name in zip(axes, ("ece", "calibrated_ece"), strict=True):
            for row in rows:
                x, y = (list(row.by_seed(metric).values()) for metric in (name, "accuracy"))
                self._plot(ax, row, np.mean(x), np.mean(y), ls="", ms=9)
                ax.scatter(x, y, s=12, alpha=0.5, **self._style(row))
            ax.set(xlabel=self.block.describe(name).title, ylabel="Accuracy")
            ax.margins(0.1)
            _in_percent(ax.xaxis, ax.yaxis)
        yield from self._with_legend(
            "Accuracy against ECE", axes, ", with a small mark for each seed"
        )

    def _reliability(self) -> Figures:
        firsts = [(row, self._stored_runs(row)[0]) for row in self._trained]
        if not (firsts := [x for x in firsts if x[1].predictions_file("test").exists()]):
            return
        if self.for_paper:
            for row, run in firsts:
                figure, (ax,) = new_figure(1, width=COLUMN_WIDTH, height=COLUMN_WIDTH)
                _draw_reliability(
                    ax, run, label=printable(row.title), color=self._style(row)["color"]
                )
                yield f"Reliability {row.title}", figure
            return
        down = -(-len(firsts) // _DIAGRAMS_ACROSS)
        figure, axes = new_figure(_DIAGRAMS_ACROSS, rows=down, width=_WIDTH, height=3.5 * down)
        for (row, run), ax in zip(firsts, axes, strict=False):
            _draw_reliability(ax, run)
            title = textwrap.fill(f"{printable(row.title)}, seed {row.runs[0].seed}", 34)
            ax.set_title(title, fontsize="medium")
            ax.set_box_aspect(1)
        for ax in axes[len(firsts) :]:
            ax.set_axis_off()
        yield "Reliability on the test set, before temperature scaling", figure

    def _thresholds(self) -> Figures:
        (ax,) = self._panels(1, height=4)
        for row in self._trained:
            if curves := [x for run in self._stored_runs(row) for x in _threshold_curves(run)]:
                self._plot(ax, row, _THRESHOLDS, np.mean(curves, axis=0), ms=3)
        if ax.lines:
            ax.set(xlabel="Threshold", ylabel="Calibrated TECE", ylim=0)
            _in_percent(ax.yaxis)
            yield from self._with_legend("Calibrated TECE by threshold", [ax])

    def _severity(self) -> Figures:
        found = (corruption_scores.means_in(self._results(row)[0]) for row in self._trained)
        for (family, mean), title in collections.ChainMap(*found).items():
            axes = self._panels(3, height=3.8)
            for row in self._trained:
                results = self._results(row)
                for ax, name in zip(axes, ("accuracy", "ece", "calibrated_ece"), strict=True):
                    curves = [corruption_scores.by_severity(x, family, mean, name) for x in results]
                    self._plot(ax, row, np.mean(curves, axis=0), ms=4)
                    ax.set(title=self.block.describe(name).title, xlabel="Severity")
            for ax in axes:
                ax.set_ylim(0)
                ax.set_xticks(range(6), ["clean", *"12345"])
                _in_percent(ax.yaxis)
            yield from self._with_legend(f"By corruption severity ({title.lower()})", axes)

    def _learned_confidence(self) -> Figures:
        by_buckets = collections.defaultdict(list)
        for row in self._trained:
            results = self._results(row)
            if found := [x["autolabel/table"] for x in results if "autolabel/table" in x]:
                names = results[0].get("probe_names") or map(str, range(len(found[0])))
                by_buckets[tuple(names)].append((row, np.array(found, float)))
        for names, rows in by_buckets.items():
            (ax,) = self._panels(1, height=4.6)
            for row, learned in rows:
                ax.vlines(range(len(names)), learned.min(0), learned.max(0), color="0.6")
                self._plot(ax, row, learned.mean(0), ls="")
            every = -(-len(names) // (8 if self.for_paper else 25))
            ax.set_xticks(range(0, len(names), every), names[::every], rotation=40, ha="right")
            ax.set_ylabel("The label's confidence")
            title = "AutoLabel's learned confidence by bucket"
            yield from self._with_legend(title, [ax], ", with its range over seeds")

    def _swept(self) -> Figures:
        lines: dict[str, dict[str, list[Row]]] = collections.defaultdict(dict)
        for row in self.block.candidates:
            if row.swept:
                *fixed, key = row.swept
                label = summary.title(row.variant, {x: row.swept[x] for x in fixed})
                lines[key].setdefault(label, []).append(row)
        names = self.block.metrics[:4]
        for key, by_label in lines.items():
            axes = self._panels(len(names), height=3.4)
            for ax, name in zip(axes, names, strict=True):
                for label, rows in by_label.items():
                    values = [row.swept[key] for row in rows]
                    is_number = all(type(value) in (int, float) for value in values)
                    x = values if is_number else list(map(str, values))
                    means = [row.mean(name) for row in rows]
                    (line,) = ax.plot(x, means, "o-", ms=4, label=printable(label))
                    deviations = np.nan_to_num([row.deviation(name) for row in rows])
                    ax.errorbar(x, means, deviations, fmt="none", ecolor=line.get_color())
                ax.set(title=self.block.describe(name).title, xlabel=key)
                if self.block.describe(name).metric.unit == "fraction":
                    _in_percent(ax.yaxis)
            yield from self._with_legend(f"Test metrics against {key}", axes)


def _draw_reliability(ax: Axes, run: StoredRun, **style: Any) -> None:
    test, bins = run.read_predictions("test").sample, run.config["evaluation"]["num_bins"]
    plots.reliability_diagram(test.top, clusters=test.clusters, num_bins=bins, ax=ax, **style)


def _threshold_curves(run: StoredRun) -> Iterator[np.ndarray]:
    """One for each epoch that the run's results average, at that epoch's temperature."""
    config, results = freeze(run.config), run.results.values
    if "temperature" in results and run.predictions_file("test").exists():
        for back, epoch in enumerate([None, *reversed(config.earlier_kept_epochs)]):
            test, calibrator = run.read_predictions("test", epoch), calibrator_of(results, back)
            assert calibrator
            top = metrics.top_label(softmax(scaled_logits(test.logits, calibrator)), test.labels)
            yield top.thresholded_ece_curve(_THRESHOLDS, num_bins=config.evaluation.num_bins)


def _in_percent(*axes: Any) -> None:
    for axis in axes:
        axis.set_major_formatter(lambda value, _: f"{100 * value:.4g}%")


def _legend(figure: Figure, ax: Axes, *, is_below: bool) -> None:
    # Handles are passed, or a name that begins with "_" would be hidden.
    lines = [x for x in ax.lines if not str(x.get_label()).startswith(("_child", "_nolegend"))]
    labels, columns = [str(line.get_label()) for line in lines], 1 + len(lines) // 20
    place: Any = "outside right upper"
    if is_below:  # the figure grows, so that the axes keep their size
        labels, place = [textwrap.fill(label, 48) for label in labels], "outside lower center"
        columns = min(3, max(1, 54 // (max(map(len, labels), default=0) + 7)))
        num_lines = sum(1 + label.count("\n") for label in labels)
        figure.set_figheight(figure.get_figheight() + 0.15 * -(-num_lines // columns))
    figure.legend(lines, labels, loc=place, frameon=False, fontsize="small", ncols=columns)
