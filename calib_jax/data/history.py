"""Which examples a model has seen, and how to draw held-out splits from the others."""

import base64
import hashlib
from collections.abc import Iterable, Mapping
from typing import NamedTuple, Self

import numpy as np

from calib_jax._utils.storage import Json
from calib_jax._utils.stratification import stratified_order
from calib_jax.data import group_splits
from calib_jax.data.dataset import Dataset, Examples
from calib_jax.data.splits import Rows
from calib_jax.predictions.tables.spellings import name_key

_DIGEST = np.dtype("<u8")


class Identities(NamedTuple):
    """Digests of N examples, which depend on no file name, label or order.

    Attributes:
      images: `[N, 2]`, of each example's bytes and of its pixels.
      groups: `[N]`, of its group's name, or None without groups.
    """

    images: np.ndarray
    groups: np.ndarray | None

    @classmethod
    def of(cls, examples: Examples, survey: np.ndarray) -> Self:
        images = [[int(x[:16], 16) for x in survey[field]] for field in ("content", "pixels")]
        groups = None
        if examples.groups is not None:
            names, codes = np.unique(examples.groups.astype(str), return_inverse=True)
            keys = (name_key(name).encode(errors="backslashreplace") for name in names)
            digests = b"".join(hashlib.sha256(key).digest()[:8] for key in keys)
            groups = np.frombuffer(digests, _DIGEST)[codes]
        return cls(np.array(images, _DIGEST).T, groups)

    def digests(self, rows: np.ndarray) -> np.ndarray:
        groups = [] if self.groups is None else [self.groups[rows]]
        return _union([self.images[rows].ravel(), *groups])

    def are_among(self, digests: np.ndarray) -> np.ndarray:
        """`[N]`, true where the image, a copy of it or its group is one of these."""
        found = np.isin(self.images, digests).sum(axis=1) > 0
        return found if self.groups is None else found | np.isin(self.groups, digests)


class History(NamedTuple):
    """The digests of the images and groups that one or more runs used, by their use.

    Attributes:
      trained: trained on.
      straddling: trained on, while a copy was held out. Benchmarks have a few of these.
      validated: used to choose epochs and settings, so they are never tested on.
      tested: only scored.
    """

    trained: np.ndarray
    straddling: np.ndarray
    validated: np.ndarray
    tested: np.ndarray

    @classmethod
    def of_splits(cls, rows: Rows, identities: Mapping[str, Identities]) -> Self:
        def used_for(*splits: str) -> np.ndarray:
            return _union(identities[rows[x][0]].digests(rows[x][1]) for x in splits if x in rows)

        trained, tested = used_for("train"), used_for("test")
        validated = np.setdiff1d(used_for("validation", "calibration"), tested)
        straddling = np.intersect1d(trained, np.union1d(validated, tested))
        return cls(np.setdiff1d(trained, straddling), straddling, validated, tested)

    @classmethod
    def merged(cls, histories: Iterable["History"]) -> Self:
        return cls(*map(_union, zip(*histories, strict=True)))

    @classmethod
    def from_json(cls, stored: Json) -> Self:
        return cls(*(np.frombuffer(base64.b64decode(stored[x]), _DIGEST) for x in cls._fields))

    def to_json(self) -> Json:
        return {name: base64.b64encode(x.tobytes()).decode() for name, x in self._asdict().items()}


class Exposure:
    """What an earlier model's `History` means for each example of a data set."""

    def __init__(
        self,
        dataset: Dataset,
        identities: Mapping[str, Identities],
        history: History,
        keeps_copies_together: bool,
    ):
        self._labels, self._units = dataset.train.labels, {}
        pixels = {name: x.images[:, 1] for name, x in identities.items() if keeps_copies_together}
        for name, part in dataset.parts.items():
            groups = np.arange(len(part)) if part.groups is None else part.groups
            self._units[name] = group_splits.joined(groups, pixels.get(name))

        def touched_by(digests: np.ndarray) -> dict[str, np.ndarray]:
            return {
                name: np.isin(units, units[identities[name].are_among(digests)])
                for name, units in self._units.items()
            }

        straddling = [history.straddling] if keeps_copies_together else []
        self._trained = touched_by(_union([history.trained, *straddling]))
        self._validated, self._tested = touched_by(history.validated), touched_by(history.tested)
        units = self._units["train"]
        self._reserved = np.isin(units, units[group_splits.copies_of_held_out(dataset, pixels)])

    def seen_splits(self, rows: Rows) -> list[str]:
        """The held-out splits that have an example which the earlier model has seen."""
        held_out = {name: x for name, x in rows.items() if name != "train"}
        return [name for name, (part, x) in held_out.items() if self.is_seen(name, part)[x].any()]

    def unseen_rows(self, rows: Rows, seed: int) -> Rows:
        """The held-out splits of `rows`, drawn again from examples that the model hasn't seen.

        A split shrinks if too few are left. The training split gets every other row.
        """
        splits: Rows = {}
        left = stratified_order(self._labels, seed)
        wanted = {x: len(y) for x, (part, y) in rows.items() if part == "train" and x != "train"}
        for name in (name for name in rows if name != "train"):
            part, drawn = rows[name]
            if part == "train":
                drawn = self._draw(name, left, sum(wanted.values()), wanted.pop(name))
                left = left[~np.isin(left, drawn)]
            else:
                drawn = drawn[~self.is_seen(name, part)[drawn]]
            if not len(drawn):
                raise group_splits.GroupError(
                    f"Nothing is left for the {name} split: an earlier run that this one learns "
                    "from has used every image that it could take, or others of the same group. "
                    f"Add new images, set data.{name}_size to 0, or train without that run."
                )
            splits[name] = part, np.sort(drawn)
        return splits | {"train": ("train", left)}

    def is_seen(self, split: str, part: str) -> np.ndarray:
        """Marks the rows of a part that the earlier model's history bars from this split."""
        return self._trained[part] | (self._validated[part] & (split == "test"))

    def _draw(self, split: str, left: np.ndarray, total: int, count: int) -> np.ndarray:
        """Takes about `count` rows of `left` in whole groups. `total` includes later splits."""
        labels, units = self._labels, self._units["train"]
        class_sizes = np.bincount(labels)
        unseen = left[~(self._trained["train"] | self._reserved)[left]]
        # Where a class has too few unseen images, the splits share them in proportion.
        supply = np.bincount(labels[unseen], minlength=len(class_sizes))
        quotas = np.minimum(class_sizes * count / len(labels), supply * count / total)

        # Those that had this use before come first, which leaves new images for training.
        free = unseen[~self.is_seen(split, "train")[unseen]]
        had_this_use = (self._tested if split == "test" else self._validated)["train"]
        free = free[np.argsort(~had_this_use[free], kind="stable")]
        leaders = free[np.sort(np.unique(units[free], return_index=True)[1])]
        sizes = np.bincount(units)[units[leaders]]
        num_left = np.bincount(labels[left], minlength=len(class_sizes))
        filled, fits = np.zeros(len(leaders)), np.zeros(len(leaders), bool)
        for label in np.unique(labels[leaders]):
            members = labels[leaders] == label
            ends = np.cumsum(sizes[members])
            filled[members] = (ends - sizes[members] / 2) / quotas[label]
            is_needed = ends - sizes[members] < quotas[label]
            fits[members] = is_needed & (ends < num_left[label])  # training keeps every class
        order = np.flatnonzero(fits)[np.argsort(filled[fits], kind="stable")]
        chosen = order[np.cumsum(sizes[order]) - sizes[order] < count]
        return left[np.isin(units[left], units[leaders[chosen]])]


def _union(digests: Iterable[np.ndarray]) -> np.ndarray:
    return np.unique(np.concatenate([np.empty(0, _DIGEST), *digests]))
