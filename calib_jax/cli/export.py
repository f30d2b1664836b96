"""Save a finished run as an ONNX or StableHLO model, with its rule and a server script."""

import argparse
from pathlib import Path

from calib_jax.cli import audit_flags, predict, process
from calib_jax.cli.console import Console

_OPTIONS = (
    "format",
    "load_calibrator",
    "target_risk",
    "level",
    "coverage",
    "per_class_coverage",
    "set_score",
    "unfamiliar_rate",
)


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("run_dir", metavar="RUN", help="Export the model in this run directory.")
    add(
        "--output_dir",
        required=True,
        type=Path,
        metavar="DIR",
        help="Write the model, its rule and serve.py to this folder.",
    )
    add(
        "--format",
        choices=["onnx", "stablehlo"],
        default="onnx",
        help="Write model.onnx (the default; it needs the onnx extra) or model.stablehlo.",
    )
    predict.configure_rule(parser)


def run(flags: argparse.Namespace, others: list[str], console: Console) -> None:
    audit_flags.refuse(others)
    process.set_up()

    from calib_jax.export import export_run

    options = {name: value for name in _OPTIONS if (value := getattr(flags, name)) is not None}
    card = export_run(flags.run_dir, flags.output_dir, **options)
    lines = [f"Wrote {', '.join(card['files'])} and model.json to {flags.output_dir}."]
    if "probabilities" in card["outputs"]:
        difference = f"{card['largest_difference']:.1g}"
        lines.append(
            f"On test batches, the model's probabilities are within {difference} of JAX's."
        )
    else:
        lines.append("The model gives only logits, since it can't hold this kind of calibrator.")
    if not card["calibration"]:
        lines.append("There is no calibrator, so the probabilities are raw, not calibrated.")
    console.show("\n".join([*lines, *card["guarantees"]]))
