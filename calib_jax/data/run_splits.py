"""Draws a run's splits, chooses their intensity range, and warns about their images."""

import functools
from collections.abc import Iterator

import numpy as np

from calib_jax._utils.storage import Json
from calib_jax.config.sections import DataConfig
from calib_jax.data import Dataset, Examples, intensities, surveys
from calib_jax.data.copies import describe_copies
from calib_jax.data.history import Exposure, History, Identities
from calib_jax.data.perturbations import long_tailed_rows, with_label_noise
from calib_jax.data.splits import Rows, split_rows, with_train_size
from calib_jax.data.stored import StoredImages
from calib_jax.errors import InputError

_SPLIT_KEYS = ("split_seed", "train_size", "validation_size", "calibration_size", "test_size")


class RunSplits:
    """The splits, drawn by the config's `data` keys.

    `stored` is the description of the data in an existing run's config.json, or else empty. Such a
    run keeps the splits and the scaling that it began with, whichever release that was.
    Nothing that the `inherited` history has seen is held out.

    Attributes:
      examples: the non-empty splits, by name.
      keeps_copies_together: whether identical images were kept from straddling the drawn splits.
      intensity_range: the values of deep images that become black and white, if there are any.
      has_integer_intensities: whether all of those training images hold integers.
    """

    def __init__(self, dataset: Dataset, keys: DataConfig, stored: Json, inherited: History | None):
        self._dataset, self._history_warnings = dataset, list[str]()
        self._is_image = dataset.train.inputs.ndim == 4
        asked = keys.keep_copies_together
        self.keeps_copies_together = self._is_image and (
            stored.get("keeps_copies_together", False)
            if stored
            else (not dataset.is_benchmark if asked is None else asked)
        )
        if keys.intensity_range and not self._is_image:
            raise InputError("data.intensity_range applies only to images: [N, H, W, C].")
        self._scale = dataset.intensity_scale or (1 if keys.intensity_range else None)
        self._decodes = self._is_image and (self.keeps_copies_together or not dataset.is_benchmark)
        by_part = {name: self._survey(part, keys) for name, part in dataset.parts.items()}
        self._by_part = by_part
        rows = split_rows(
            dataset,
            {name: x["pixels"] for name, x in by_part.items()}
            if self.keeps_copies_together
            else {},
            **{key: getattr(keys, key) for key in _SPLIT_KEYS},
        )
        if inherited and self._exposure(inherited).seen_splits(rows):
            rows = self._unseen_rows(rows, inherited, keys)
        if "train" not in rows:
            raise InputError("data.train_size is 0. Raise it, or set it to None for all the data.")
        num_classes = len(dataset.class_names)
        for name in rows.keys() - {"test"} if keys.imbalance_ratio > 1 else ():
            part, drawn = rows[name]
            labels = dataset.parts[part].labels[drawn]
            rows[name] = (
                part,
                drawn[long_tailed_rows(labels, num_classes, keys.imbalance_ratio, keys.split_seed)],
            )
        self._rows = rows
        self.examples = {name: dataset.parts[part].take(x) for name, (part, x) in rows.items()}
        if keys.label_noise:
            self.examples["train"] = with_label_noise(
                self.examples["train"], num_classes, keys.label_noise, keys.split_seed
            )
        self._surveys = {name: by_part[part][x] for name, (part, x) in rows.items()}
        extents = self._surveys["train"]["extent"]
        self.intensity_range = keys.intensity_range or intensities.choose_range(extents)
        if stored:
            self.intensity_range = (stored["preprocessing"] or {}).get("intensity_range")
        self.has_integer_intensities = bool(self.intensity_range) and b"f" not in extents["kind"]

    def history(self) -> History:
        return History.of_splits(self._rows, self._identities)

    def splits_seen_by(self, history: History) -> list[str]:
        return self._exposure(history).seen_splits(self._rows)

    def full_fingerprints(self, fingerprints: dict[str, str]) -> dict[str, str]:
        """Returns fingerprints that cover every file. Those of arrays are already complete."""
        return {
            name: surveys.full_fingerprint(self._surveys[name], examples.labels)
            if isinstance(examples.inputs, StoredImages)
            else fingerprints[name]
            for name, examples in self.examples.items()
        }

    def in_8_bits(self, examples: Examples) -> Examples:
        """Deep arrays under the intensity range. Files are scaled as they are decoded."""
        inputs = examples.inputs
        if (
            not (self.intensity_range and isinstance(inputs, np.ndarray))
            or inputs.dtype == np.uint8
        ):
            return examples
        raw = (surveys.raw_intensities(image, self._scale or 1) for image in inputs)
        pixels = [intensities.to_8_bits(image, self.intensity_range) for image in raw]
        return examples.replace(inputs=np.stack(pixels))

    def warnings(self) -> Iterator[str]:
        yield from self._history_warnings
        if not self._decodes:
            return
        pixels = {name: survey["pixels"] for name, survey in self._surveys.items()}
        yield from describe_copies(self.examples, pixels, self.keeps_copies_together)
        window = self.intensity_range
        is_scaled = window or isinstance(self.examples["train"].inputs, StoredImages)
        for name, survey in self._surveys.items() if is_scaled else ():
            is_deep = intensities.is_deep(survey["extent"])
            count = intensities.loses_contrast(survey["extent"][is_deep], window).sum()
            if 2 * count > is_deep.sum():
                yield (
                    f"{count:,} of the {len(survey):,} {name} images keep fewer than "
                    f"{intensities.FEW_LEVELS} grey levels under {intensities.describe(window)}. "
                    "A new run can choose another with --config.data.intensity_range=LOW,HIGH."
                )
        is_deep = np.concatenate([intensities.is_deep(x["extent"]) for x in self._surveys.values()])
        if window and not is_deep.all():
            yield (
                f"{np.sum(~is_deep):,} of the {len(is_deep):,} images have 8 bits, so "
                f"{intensities.describe(window)} doesn't apply to them."
            )

    @functools.cached_property
    def _identities(self) -> dict[str, Identities]:
        identities = {}
        for name, part in self._dataset.parts.items():
            survey = self._by_part[name]
            if isinstance(part.inputs, np.ndarray) and not self._decodes:
                survey = surveys.survey_arrays(part.inputs, None)
            identities[name] = Identities.of(part, survey)
        return identities

    def _exposure(self, history: History) -> Exposure:
        return Exposure(self._dataset, self._identities, history, self.keeps_copies_together)

    def _unseen_rows(self, asked: Rows, inherited: History, keys: DataConfig) -> Rows:
        rows = self._exposure(inherited).unseen_rows(asked, keys.split_seed)
        for name, (part, drawn) in rows.items():
            if name != "train" and len(drawn) < (wanted := len(asked[name][1])):
                cause = "too few others are left" if part == "train" else "those are left out"
                self._history_warnings.append(
                    f"The {name} split has {len(drawn):,} examples instead of {wanted:,}. It can't "
                    f"hold what an earlier run that this one learns from has used, and {cause}."
                )
        return with_train_size(rows, keys.train_size)

    def _survey(self, examples: Examples, keys: DataConfig) -> np.ndarray:
        inputs = examples.inputs
        if isinstance(inputs, StoredImages):
            return surveys.survey(inputs, decode=self._decodes, max_pixels=keys.max_image_pixels)
        if self._decodes:
            return surveys.survey_arrays(inputs, None if inputs.dtype == np.uint8 else self._scale)
        return np.zeros(len(examples), surveys.SURVEY)
