"""calib-jax score SOURCE... --output_dir=DIR

Make a run directory from a predictor, without training. A source is a finished run, an .onnx file,
or module:function from float32 [N, H, W, C] images in [0, 1] to logits. Several are an ensemble.
A run brings its own config; any other source needs --config, which names the data.
--config.posthoc.name=tta, laplace or module:factory adds a post-hoc method.
"""

from collections.abc import Sequence

from calib_jax.cli import launcher, training_flags
from calib_jax.cli.launcher import FLAGS
from calib_jax.errors import InputError


def run(argv: Sequence[str]) -> int:
    return launcher.exit_status(lambda: _score(argv[1:]))


def _score(words: Sequence[str]) -> None:
    names: list[str] = []
    overrides = training_flags.config_overrides(words, list(FLAGS), positional=names)
    if FLAGS.eval_only:
        raise InputError("To evaluate a scored run again, use `calib-jax train --eval_only`.")
    launcher.start_jax()

    from calib_jax import experiment
    from calib_jax.experiment.configuration import override
    from calib_jax.experiment.sources import default_config

    base = experiment.get_config(FLAGS.config) if FLAGS.config else default_config(names)
    experiment.score(
        names,
        FLAGS.output_dir or launcher.new_folder("scored"),
        override(base, overrides),
        data_dir=FLAGS.data_dir,
        download_data=FLAGS.download_data,
    )
