"""Corrupted test sets: the published ones, under `test/`, or our own, under `generated/`."""

import functools
import itertools
from collections.abc import Sequence

import numpy as np

from calib_jax._jax import multihost
from calib_jax._utils.storage import Json
from calib_jax.config.evaluation_keys import EvaluationConfig
from calib_jax.data.external import preprocess_external
from calib_jax.data.readers import published_corruptions as published
from calib_jax.data.run_data import RunData
from calib_jax.data.splits import stratified_sample
from calib_jax.errors import InputError
from calib_jax.evaluation.contract import Evaluation, TrainedModel, required_split
from calib_jax.images.pixels import to_pixels
from calib_jax.runs import corruption_scores
from calib_jax.runs.corruption_scores import score_set, summarize
from calib_jax.runs.scoring import prefixed

SetName = tuple[str, int]  # a type and a severity
_CHUNK_BYTES = 2**26


def plan(keys: EvaluationConfig, data: RunData, data_name: str | None) -> list[Evaluation]:
    dataset, kind = data.description.name, keys.corruptions
    if data_name in published.BENCHMARKS:
        dataset = data_name
    if kind is None:
        kind = "published" if keys.corruptions_dir else False
    elif kind is True:
        has_files = dataset in published.BENCHMARKS or keys.corruptions_dir
        kind = "published" if has_files else "generated"
    if kind == "published":
        return [_plan_published(keys, dataset, data)]
    return [_plan_generated(keys, data)] if kind == "generated" else []


def _plan_published(keys: EvaluationConfig, dataset: str, data: RunData) -> Evaluation:
    if dataset not in published.BENCHMARKS:
        raise InputError(
            f"Published corruptions are read for {', '.join(published.BENCHMARKS)}, not for "
            f"{dataset}. Set evaluation.corruptions=generated."
        )
    name, folder = published.BENCHMARKS[dataset], keys.corruptions_dir or data.data_dir
    readers = published.find_corrupted(dataset, data.class_names, folder, download=data.download)
    origin = {}
    if isinstance(readers, published.Regenerated):
        name = f"TFDS's regenerated {name}"
        origin = {corruption_scores.ORIGIN: corruption_scores.TFDS}
    chosen = _chosen(keys, list(readers), f"this copy of {name}")
    multihost.require_same_everywhere({"sets": chosen}, name)
    means: dict[str, Sequence[str]] = {"mean": corruption_scores.STANDARD_TYPES}
    if dataset == "cifar100":
        means["mean17"] = published.SEVENTEEN_TYPES
    view = data.preprocessing
    if view and dataset == "imagenet":  # these images were cropped before they were corrupted
        view = view.replace(center_crop=1.0)

    def score(trained: TrainedModel) -> Json:
        multihost.say(f"Scoring {len(chosen)} sets of {name}")
        by_set, sizes = {}, set()
        for kind, severity in multihost.progress_bar(chosen, unit="set"):
            examples = readers[kind, severity]()
            sizes.add(len(examples))
            present, classes = set(examples.labels.tolist()), set(range(len(data.class_names)))
            if present - classes or (classes - present and len(examples) >= 20 * len(classes)):
                raise InputError(
                    f"The labels of {kind} in {folder} aren't {dataset}'s. Is it {name}?"
                )
            examples = stratified_sample(examples, keys.corruptions_size)
            examples = preprocess_external(data, examples, name, view)
            sizes.add(len(examples))
            logits = trained.logits(examples)
            trained.save_logits(f"corrupted/{kind}_{severity}", logits, examples)
            by_set[kind, severity] = score_set(
                logits, examples.labels, trained.calibrator, keys.num_bins
            )
        # Sets of unequal sizes, or sampled by corruptions_size, make no benchmark's mean.
        summary = summarize(by_set, means if len(sizes) == 1 else {})
        return prefixed("test", {"examples_per_corruption": min(sizes), **summary}) | origin

    settings = keys.pick("corruption_types", "corruptions_size", "corruptions_dir")
    return Evaluation(name="published_corruptions", run=score, settings=settings)


def _plan_generated(keys: EvaluationConfig, data: RunData) -> Evaluation:
    from calib_jax import corruptions

    test = required_split(data, "test", "evaluation.corruptions")
    if data.preprocessing is None or min(data.preprocessing.shape[:2]) < 4:
        raise InputError(
            "evaluation.corruptions needs images of at least 4 x 4 pixels: [N, H, W, C], as uint8 "
            "or as floats in [0, 1]."
        )
    test = stratified_sample(test, keys.corruptions_size)
    every = list(itertools.product(corruptions.TYPES, corruption_scores.SEVERITIES))
    chosen, seed = _chosen(keys, every, "the generated corruptions"), keys.corruptions_seed
    fingerprint = functools.cache(test.fingerprint)

    def score(trained: TrainedModel) -> Json:
        multihost.say(f"Scoring {len(chosen)} generated corruptions of {len(test):,} test images")
        by_set = {}
        for kind, severity in multihost.progress_bar(chosen, unit="set"):
            parts = []
            for index, chunk in enumerate(test.chunks(_CHUNK_BYTES)):
                pixels = corruptions.corrupt(
                    to_pixels(chunk.inputs), kind, severity, seed=seed + (index << 32)
                )
                parts.append(trained.logits(chunk.replace(inputs=pixels)))
            logits, name = np.concatenate(parts), f"{kind}_{severity}"
            trained.save_logits(f"generated/{name}", logits, test, f"{fingerprint()}-{name}-{seed}")
            by_set[kind, severity] = score_set(
                logits, test.labels, trained.calibrator, keys.num_bins
            )
        summary = summarize(by_set, {"mean": corruptions.TYPES})
        return prefixed("generated", {"examples_per_corruption": len(test), **summary})

    settings = keys.pick("corruption_types", "corruptions_size", "corruptions_seed")
    return Evaluation(name="generated", run=score, settings=settings)


def _chosen(keys: EvaluationConfig, available: list[SetName], origin: str) -> list[SetName]:
    asked, present = keys.corruption_types, {name for name, _ in available}
    if missing := [name for name in asked if name not in present]:
        raise InputError(f"evaluation.corruption_types: there is no {missing[0]} in {origin}.")
    chosen = [set_name for set_name in available if not asked or set_name[0] in asked]
    return sorted(
        chosen, key=lambda set_name: (corruption_scores.ALL_TYPES.index(set_name[0]), set_name[1])
    )
