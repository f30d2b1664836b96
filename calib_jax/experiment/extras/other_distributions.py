"""Scores under `ood/<name>/`, for each set of `evaluation.ood`."""

import functools
import re

from calib_jax import _files, _hosts
from calib_jax._files import Json
from calib_jax.data import Examples
from calib_jax.data.readers.catalog import read_other_distribution
from calib_jax.data.splits import stratified_sample
from calib_jax.errors import InputError
from calib_jax.evaluation import detection, scores
from calib_jax.experiment import agreement
from calib_jax.experiment.extras.trained import Extra, Trained, required_test_split
from calib_jax.experiment.run_data import RunData
from calib_jax.experiment.schema import Config


def plan(config: Config, data: RunData) -> list[Extra]:
    keys, extras = config["evaluation"], {}
    for source in keys["ood"]:
        required_test_split(data, "evaluation.ood")
        name = re.sub(r"[^\w.-]+", "_", _files.absolute(source).name.removesuffix(".npz"))
        if name in extras:
            raise InputError(f"evaluation.ood has two sets called {name}. Rename one.")
        is_custom = config["data"]["name"] == "custom"  # its folder holds nothing but classes
        folder = keys["ood_dir"] or (None if is_custom else data.data_dir)
        examples = read_other_distribution(source, folder, download=data.download)
        examples = data.foreign(stratified_sample(examples, keys["ood_size"]), source)
        examples.sample().decoded()  # so that a set of the wrong kind is refused before training
        agreement.require_same_on_every_host({name: examples.fingerprint()}, "evaluation.ood")
        extras[name] = functools.partial(_score, name, examples)
    return list(extras.values())


def _score(name: str, examples: Examples, trained: Trained) -> Json:
    _hosts.say(f"Telling the test set from {len(examples):,} images of {name}")
    logits = trained.logits(examples)
    trained.keep(f"ood/{name}", logits, examples)
    found = detection.detection_scores(trained.predictions["test"].logits, logits)
    about = {"positive_class": detection.POSITIVE_CLASS, "num_examples": len(examples)}
    return scores.prefixed(f"ood/{name}", about | found)
