"""Save a finished run as an ONNX or StableHLO model, with calibrated probabilities."""

import argparse
from pathlib import Path

from calib_jax.cli import audit_flags, predict, process
from calib_jax.cli.console import Console


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("run_dir", metavar="RUN", help="Export the model in this run directory.")
    add(
        "--output_dir",
        required=True,
        type=Path,
        metavar="DIR",
        help="Write the model and its model.json to this folder.",
    )
    add(
        "--format",
        choices=["onnx", "stablehlo"],
        default="onnx",
        help="Write model.onnx (the default; it needs the onnx extra) or model.stablehlo.",
    )
    predict.configure_guarantees(parser)


def run(flags: argparse.Namespace, others: list[str], console: Console) -> None:
    audit_flags.refuse(others)
    process.set_up()
    guarantees = predict.read_guarantees(flags)

    from calib_jax.export import export_run

    card = export_run(flags.run_dir, flags.output_dir, format=flags.format, **guarantees)
    lines = [
        f"Wrote {flags.output_dir / f'model.{flags.format}'} and "
        f"{flags.output_dir / 'model.json'}.",
        f"On test batches, its probabilities are within {card['largest_difference']:.1g} of JAX's.",
        *(card[name]["guarantee"] for name in ("cutoff", "prediction_sets") if card[name]),
    ]
    if not card["calibration"]:
        lines.append("The run has no validation set, so the probabilities are raw, not calibrated.")
    console.show("\n".join(lines))
