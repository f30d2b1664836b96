"""Writes docs/api.md from the docstrings."""

import dataclasses
import importlib
import inspect
import re
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

ROOT = Path(__file__).parents[1]
REFERENCE = ROOT / "docs/api.md"
PUBLIC_MODULES = (
    "attacks",
    "audit",
    "augmentations",
    "autolabel",
    "calibrators",
    "conformal",
    "corruptions",
    "data",
    "errors",
    "evaluation",
    "experiment",
    "export",
    "images",
    "label_shift",
    "losses",
    "methods",
    "metrics",
    "mit",
    "models",
    "monitor",
    "plots",
    "posthoc",
    "serving",
    "sklearn",
    "studies",
    "training",
    "unfamiliar",
)
MODULES = [
    "calib_jax",
    *(f"calib_jax.{name}" for name in PUBLIC_MODULES),
    "calib_jax.cli",
    "calib_jax.cli.launcher",
]
# Members that the library's own modules share, and classes that only its functions make.
INTERNAL = {
    "Calibrator.apply_unchecked",
    *(f"Classifier.{x}" for x in ("compiled", "has_uncertainties", "in_float32", "is_plain")),
    *(f"Classifier.{x}" for x in ("is_traceable", "logits_with_features")),
    "DivergenceError.at",
    "Dataset.parts",
    "Network.setup",
    "PredictionSets.is_random",
    "PredictionSets.largest_sets",
    *(f"Rule.{x}" for x in ("can_ask", "columns", "cutoff", "name")),
    *(f"Predictor.{x}" for x in ("calibrated", "detector", "rule_columns", "with_rule")),
    *(f"{x}Cutoff.{y}" for x in ("", "Answer") for y in ("accepts_nothing", "threshold")),
    "TrainedModel.run_detector",
    "TrainedModel.save_logits",
    "TrainedModel.test_uncertainties",
    *(f"Examples.{x}" for x in ("chunks", "decoded", "nbytes", "numbered", "sample")),
}
MADE_FOR_YOU = (
    "Audit",
    "ModelComparison",
    "Monitoring",
    "Predictor",
    "Streaming",
    "TopLabel",
    "TrainedModel",
)


def exported(module: str) -> Iterator[tuple[str, Any]]:
    """Each public name of a module, and the public methods and properties of its classes."""
    found = importlib.import_module(module)
    for name in found.__all__:
        value = getattr(found, name)
        if inspect.ismodule(value):
            yield from ((f"{name}.{inner}", x) for inner, x in exported(value.__name__))
            continue
        yield name, value
        if inspect.isclass(value):
            yield from ((f"{name}.{member}", x) for member, x in _members(value))


def _members(kind: type) -> Iterator[tuple[str, Any]]:
    ours = [base for base in kind.__mro__ if base.__module__.startswith("calib_jax")]
    fields = {x.name for x in dataclasses.fields(kind)} if dataclasses.is_dataclass(kind) else set()
    for name in sorted({name for base in ours for name in vars(base)} - fields):
        member, own_names = getattr(kind, name), {f"{base.__name__}.{name}" for base in ours}
        is_private = name.startswith("_") or own_names & INTERNAL
        is_added_by_scikit_learn = name.startswith("set_") and name.endswith("_request")
        if not (is_private or is_added_by_scikit_learn) and (
            inspect.isroutine(member) or isinstance(member, property)
        ):
            yield name, member


def signature(value: Any) -> str:
    """Without annotations, which differ between versions of the libraries."""
    is_error = inspect.isclass(value) and issubclass(value, BaseException)
    if not callable(value) or is_error or value.__name__ in MADE_FOR_YOU:
        return ""
    parameters = [
        x.replace(annotation=x.empty)
        for x in inspect.signature(value).parameters.values()
        if x.name not in ("self", "parent")
    ]
    return re.sub(r"=<[^>]*>", "=...", str(inspect.Signature(parameters)))


def reference() -> str:
    parts = [
        "# API reference",
        "Made from the docstrings by `python scripts/write_api_reference.py`. Any other name is "
        "private.",
    ]
    for module in MODULES:
        parts += [f"## {module}", inspect.getdoc(importlib.import_module(module)) or ""]
        for name, value in exported(module):
            is_described = callable(value) or isinstance(value, property | cached_property)
            text = inspect.cleandoc(value.__doc__ or "") if is_described else repr(value)
            text = "" if text.startswith(f"{name}(") else text  # a record's automatic docstring
            parts.append(f"`{name}{signature(value)}`")
            parts += [f"```text\n{text}\n```" if "\n" in text else text] * bool(text)
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    REFERENCE.write_text(reference())
