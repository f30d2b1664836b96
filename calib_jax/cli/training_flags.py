"""The flags that `train` and `sweep` share: config keys, and those of uncertainty-baselines."""

import contextlib
import difflib
from collections.abc import Sequence

from calib_jax._utils.text import notify
from calib_jax.errors import InputError

OVERRIDES_HELP = "--config.KEY=VALUE sets any key, as in --config.optimizer.learning_rate=0.05."
DATA_DIR_HELP = "Read the data from this folder, manifest or .npz. The default is TFDS's folder."
DOWNLOAD_HELP = "Download missing data into --data_dir."
_IGNORED = ("tpu", "use_gpu", "nouse_gpu", "num_cores")

# {} is the value that was given.
REPLACEMENTS = {
    "seed": "--config.seed={}",
    "train_epochs": "--config.num_epochs={}",
    "per_core_batch_size": "--config.batch_size, which is global: {} times the number of devices",
    "base_learning_rate": "--config.optimizer.learning_rate={}",
    "one_minus_momentum": "--config.optimizer.momentum, as 1 minus {}",
    "l2": "--config.optimizer.weight_decay, as twice {}",
    "lr_warmup_epochs": "--config.schedule.warmup_epochs={}",
    "lr_decay_ratio": "--config.schedule.decay_factor={}",
    "lr_decay_epochs": "--config.schedule.decay_fractions, as fractions of the run",
    "train_proportion": "--config.data.validation_size, as 1 minus {}",
    "dataset": "the config in that data set's folder, as in --config={}/deterministic",
    "use_bfloat16": "--config.dtype=bfloat16",
    "checkpoint_interval": "--config.checkpoint_seconds, which counts seconds, not epochs",
    "corruptions_interval": "--config.evaluation.corruptions=True, which scores the final model",
    "cifar100_c_path": "--config.evaluation.corruptions_dir={}",
    "ood_dataset": "--config.evaluation.ood={}",
    "eval_on_ood": "--config.evaluation.ood=NAME",
    "num_bins": "--config.evaluation.num_bins={}",
    "augmix": "the augmix config, as in --config=cifar10/augmix",
    "augmix_depth": "--config.method.augmentation.max_depth={} with the augmix config",
    "augmix_width": "--config.method.augmentation.width={} with the augmix config",
    "ensemble_size": "--config.uncertainty.num_members={} with the batchensemble or mimo config",
    "batch_repetitions": "--config.uncertainty.batch_repetitions={} with the mimo config",
    "dropout_rate": "--config.model.dropout_rate={}",
    "num_dropout_samples": "--config.inference.samples={}",
    "spec_norm_bound": "--config.uncertainty.norm_bound={} with the sngp config",
    "label_smoothing": "--config.method.smoothing={} with a label_smoothing variant",
    "mixup_alpha": "--config.method.concentration={} with the mixup config",
}


def config_overrides(
    words: Sequence[str], known_flags: Sequence[str], positional: list[str] | None = None
) -> dict[str, str]:
    """Returns the value of each `--config.KEY=VALUE` or `--config.KEY VALUE` as text, by key.

    ml_collections' own flag can't set a list or None, and shows tracebacks for a typo. A command
    that takes words without a flag gets them in `positional`.
    """
    overrides, remaining = {}, list(words)
    while remaining:
        word = remaining.pop(0)
        if positional is not None and not word.startswith(("-", "config.")):
            positional.append(word)
            continue
        if not word.startswith("--"):
            advice = f"Did you mean --{word.lstrip('-')}?" if "=" in word else "See --help."
            raise InputError(f"Unexpected argument {word!r}: flags begin with --. {advice}")
        name, equals, value = word.removeprefix("--").partition("=")
        if not equals:
            has_value = remaining and not remaining[0].startswith("--")
            value = remaining.pop(0) if has_value else "True"
        if name.startswith("config."):
            overrides[name.removeprefix("config.")] = value
        else:
            _ignore_or_refuse(name, value, known_flags)
    return overrides


def _ignore_or_refuse(name: str, value: str, known_flags: Sequence[str]) -> None:
    if name in _IGNORED:
        notify(f"Ignoring --{name}: every device that JAX finds is used.")
    elif name in REPLACEMENTS:
        advice = REPLACEMENTS[name].format(value)
        if name == "l2":
            with contextlib.suppress(ValueError):  # it is no number
                decay = 2 * float(value)
                advice = f"--config.optimizer.weight_decay={decay:g}, which is twice --l2"
        raise InputError(f"--{name} is uncertainty-baselines' flag. Use {advice}.")
    else:
        closest = difflib.get_close_matches(name, known_flags, n=1)
        advice = f"Did you mean {closest[0]!r}?" if closest else "See --help."
        raise InputError(
            f"Unknown flag --{name}. {advice} A config key is set as --config.KEY=VALUE."
        )
