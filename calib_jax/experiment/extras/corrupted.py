"""Scores on published corruptions, under `test/`, or on our own, under `generated/`."""

import functools
import itertools
from collections.abc import Callable, Mapping, Sequence

import numpy as np
from tqdm import tqdm

from calib_jax import _hosts
from calib_jax._files import Json
from calib_jax.data import Examples
from calib_jax.data.readers import published_corruptions as published
from calib_jax.data.splits import stratified_sample
from calib_jax.errors import InputError
from calib_jax.evaluation import corruption_scores, scores
from calib_jax.experiment import agreement
from calib_jax.experiment.extras.trained import Extra, Trained, required_test_split
from calib_jax.experiment.run_data import RunData
from calib_jax.experiment.schema import Config
from calib_jax.images.pixels import to_pixels

Key = tuple[str, int]  # a type and a severity
_CHUNK_BYTES = 2**26


def plan(config: Config, data: RunData) -> list[Extra]:
    keys = config["evaluation"]
    dataset = config["data"]["name"] or data.description["name"]
    kind = keys["corruptions"]
    if kind is None:
        kind = "published" if keys["corruptions_dir"] else False
    elif kind is True:
        has_files = dataset in published.BENCHMARKS or keys["corruptions_dir"]
        kind = "published" if has_files else "generated"
    if kind == "published":
        return [_plan_published(keys, dataset, data)]
    return [_plan_generated(keys, data)] if kind == "generated" else []


def _plan_published(keys: Config, dataset: str, data: RunData) -> Extra:
    if dataset not in published.BENCHMARKS:
        raise InputError(
            f"Published corruptions are read for {', '.join(published.BENCHMARKS)}, not for "
            f"{dataset}. Set evaluation.corruptions=generated."
        )
    name, folder = published.BENCHMARKS[dataset], keys["corruptions_dir"] or data.data_dir
    readers = published.find_corrupted(dataset, data.class_names, folder, download=data.download)
    origin = {}
    if isinstance(readers, published.Regenerated):
        name, origin = (
            f"TFDS's regenerated {name}",
            {corruption_scores.ORIGIN: corruption_scores.TFDS},
        )
    chosen = _chosen(keys, list(readers), f"this copy of {name}")
    agreement.require_same_on_every_host({"sets": chosen}, name)
    means: dict[str, Sequence[str]] = {"mean": published.STANDARD_TYPES}
    if dataset == "cifar100":
        means["mean17"] = published.SEVENTEEN_TYPES
    view = data.preprocessing
    if view and dataset == "imagenet":  # these images were cropped before they were corrupted
        view = view.replace(center_crop=1.0)
    sizes = set()

    def predict(trained: Trained, key: Key) -> tuple[np.ndarray, Examples]:
        examples = readers[key]()
        sizes.add(len(examples))
        present, classes = set(examples.labels.tolist()), set(range(len(data.class_names)))
        if present - classes or (classes - present and len(examples) >= 20 * len(classes)):
            raise InputError(
                f"The labels of {key[0]} in {folder} aren't {dataset}'s. Is it {name}?"
            )
        examples = data.foreign(stratified_sample(examples, keys["corruptions_size"]), name, view)
        logits = trained.logits(examples)
        trained.keep(f"corrupted/{key[0]}_{key[1]}", logits, examples)
        sizes.add(len(examples))
        return logits, examples

    def score(trained: Trained) -> Json:
        _hosts.say(f"Scoring {len(chosen)} sets of {name}")
        by_set = _score_sets(keys, trained, chosen, predict)
        # Sets of unequal sizes, or sampled by corruptions_size, make no benchmark's mean.
        return _results("test", by_set, means if len(sizes) == 1 else {}, min(sizes)) | origin

    return score


def _plan_generated(keys: Config, data: RunData) -> Extra:
    from calib_jax import corruptions

    test = required_test_split(data, "evaluation.corruptions")
    if data.preprocessing is None or min(data.preprocessing.shape[:2]) < 4:
        raise InputError(
            "evaluation.corruptions needs images of at least 4 x 4 pixels: [N, H, W, C], as uint8 "
            "or as floats in [0, 1]."
        )
    test = stratified_sample(test, keys["corruptions_size"])
    every = list(itertools.product(corruptions.TYPES, published.SEVERITIES))
    chosen, seed = _chosen(keys, every, "the generated corruptions"), keys["corruptions_seed"]
    fingerprint = functools.cache(test.fingerprint)

    def predict(trained: Trained, key: Key) -> tuple[np.ndarray, Examples]:
        parts = []
        for index, chunk in enumerate(test.chunks(_CHUNK_BYTES)):
            pixels = corruptions.corrupt(to_pixels(chunk.inputs), *key, seed=seed + (index << 32))
            parts.append(trained.logits(chunk.replace(inputs=pixels)))
        logits, name = np.concatenate(parts), f"{key[0]}_{key[1]}"
        trained.keep(f"generated/{name}", logits, test, f"{fingerprint()}-{name}-{seed}")
        return logits, test

    def score(trained: Trained) -> Json:
        _hosts.say(f"Scoring {len(chosen)} generated corruptions of {len(test):,} test images")
        by_set = _score_sets(keys, trained, chosen, predict)
        return _results("generated", by_set, {"mean": corruptions.TYPES}, len(test))

    return score


def _chosen(keys: Config, available: list[Key], origin: str) -> list[Key]:
    asked, present = keys["corruption_types"], {name for name, _ in available}
    if missing := [name for name in asked if name not in present]:
        raise InputError(f"evaluation.corruption_types: there is no {missing[0]} in {origin}.")
    chosen = [key for key in available if not asked or key[0] in asked]
    return sorted(chosen, key=lambda key: (published.ALL_TYPES.index(key[0]), key[1]))


def _score_sets(
    keys: Config,
    trained: Trained,
    chosen: list[Key],
    predict: Callable[[Trained, Key], tuple[np.ndarray, Examples]],
) -> corruption_scores.BySet:
    by_set = {}
    for key in tqdm(chosen, unit="set", leave=False, disable=None if _hosts.is_first() else True):
        logits, examples = predict(trained, key)
        by_set[key] = corruption_scores.score_set(
            logits, examples.labels, trained.temperature, keys["num_bins"]
        )
    return by_set


def _results(
    family: str, by_set: corruption_scores.BySet, means: Mapping[str, Sequence[str]], size: int
) -> Json:
    summary = corruption_scores.summarize(by_set, means)
    return scores.prefixed(family, {"examples_per_corruption": size, **summary})
