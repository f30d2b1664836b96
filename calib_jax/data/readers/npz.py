"""A user's images and labels in one `.npz`, named as Keras or MedMNIST would name them."""

import re
import zipfile
import zlib

import numpy as np
from etils import epath

from calib_jax._utils.text import listed, warn
from calib_jax.data import group_columns
from calib_jax.data.dataset import MAX_UNNAMED_CLASSES, Dataset, from_arrays
from calib_jax.data.intensities import FULL_16_BITS
from calib_jax.errors import InputError

Pair = dict[str, np.ndarray]  # "images" and "labels"
Columns = dict[str, np.ndarray]  # by name, each with a value for each image

_ROLES = {
    **dict.fromkeys(("x", "image", "images", "imgs", "inputs", "data"), "images"),
    **dict.fromkeys(("y", "label", "labels", "target", "targets"), "labels"),
}
_PARTS = {
    **dict.fromkeys(("", "train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation"), "validation"),
    **dict.fromkeys(("test", "testing"), "test"),
}
_NAMES_KEYS = ("class_names", "classes", "label_names")


def read_npz(path: epath.Path, group_column: str | None = None) -> Dataset:
    group_column = group_column and (_split_key(group_column)[1] or group_column)
    parts, class_names, columns = read_parts(path, group_column)
    for part in {"train", *parts}:
        for role in ("images", "labels"):
            if role not in parts.get(part, {}):
                raise InputError(
                    f"{path} has no {part} {role}. Save it as numpy.savez(path, images=..., "
                    "labels=...), or with keys such as x_train, y_train, x_test and y_test."
                )
    labels = {part: _flat(pair["labels"]) for part, pair in parts.items()}
    if class_names is None or labels["train"].dtype.kind == "U":
        values = np.unique(np.concatenate(list(labels.values())))
        _refuse_outlying_label(path, values)
        order = values.tolist() if class_names is None else class_names
        index = {value: k for k, value in enumerate(order)}
        if unknown := [value for value in values.tolist() if value not in index]:
            raise InputError(f"{path} has labels that are no class: {listed(unknown)}.")
        labels = {part: np.array([index[y] for y in ys.tolist()]) for part, ys in labels.items()}
        class_names = [f"{name:g}" if isinstance(name, float) else str(name) for name in order]
    images, scale = _as_inputs({part: pair["images"] for part, pair in parts.items()})
    pairs = {part: (images[part], labels[part]) for part in parts}
    dataset = from_arrays(*pairs.pop("train"), **pairs, class_names=class_names, name=path.stem)
    for part, examples in dataset.parts.items():
        counts = np.bincount(examples.labels, minlength=len(class_names))
        if missing := [class_names[k] for k in np.flatnonzero(counts == 0)]:
            raise InputError(f"The {part} split of {path} has no images of {listed(missing)}.")
    with_columns = {part: dataset.parts[part].replace(columns=x) for part, x in columns.items()}
    dataset = dataset.replace(intensity_scale=scale, **with_columns)
    return group_columns.grouped_by(dataset, group_column) if group_column else dataset


def read_parts(
    path: epath.Path, group_column: str | None = None
) -> tuple[dict[str, Pair], list[str] | None, dict[str, Columns]]:
    """Each part's arrays, with images as `[N, H, W, C]`; any class names; and possible groups."""
    parts: dict[str, Pair] = {}
    class_names, others = None, {}
    for key, array in _load(path).items():
        words = re.split(r"[\W_]+", key.lower())
        roles = [_ROLES[word] for word in words if word in _ROLES]
        part = _PARTS.get("".join(word for word in words if word not in _ROLES))
        if key.lower() in _NAMES_KEYS:
            class_names = _decoded(array).astype(str).ravel().tolist()
        elif part and len(roles) == 1:
            if roles[0] in parts.setdefault(part, {}):
                raise InputError(f"{path} has two arrays of {part} {roles[0]}. Keep one.")
            parts[part][roles[0]] = _as_images(array) if roles[0] == "images" else array
        else:
            others[key] = array
    columns: dict[str, Columns] = {}
    unused = []
    for key, array in others.items():
        part, name = _split_key(key)
        count = len(parts.get(part, {}).get("images", ()))
        is_wanted = group_columns.is_wanted(name, group_column)
        if is_wanted and count and array.shape in ((count,), (count, 1)):
            columns.setdefault(part, {})[name] = _decoded(array).ravel()
        else:
            unused.append(key)
    if unused and parts:
        warn([f"Passed over the arrays {listed(unused)} of {path}."])
    return parts, class_names, columns


def _split_key(key: str) -> tuple[str, str]:
    """The part that a key such as `patient_id_test` belongs to, and the rest of the key."""
    words = list(filter(None, re.split(r"[\W_]+", key)))
    part = next((_PARTS[word.lower()] for word in words if word.lower() in _PARTS), "train")
    return part, "_".join(word for word in words if word.lower() not in _PARTS)


def _refuse_outlying_label(path: epath.Path, distinct: np.ndarray) -> None:
    """Refuses a huge value among sorted labels that otherwise count from 0 or 1.

    Labels that are all large, such as product codes, are accepted as the names of the classes.
    """
    if distinct.dtype.kind not in "iuf" or not len(distinct) or distinct[0] > 1:
        return
    if (highest := int(distinct[-1])) > max(MAX_UNNAMED_CLASSES, len(distinct)):
        raise InputError(
            f"{path} has the label {highest}, which is out of range for its {len(distinct):,} "
            "distinct labels. Correct it or, if the labels are codes and not class indices, save "
            "them as text with labels.astype(str)."
        )


def _load(path: epath.Path) -> dict[str, np.ndarray]:
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as arrays:
            return dict(arrays)
    except (zipfile.BadZipFile, zlib.error, EOFError) as error:
        raise InputError(f"{path} is cut short, or is no .npz ({error}).") from error
    except ValueError as error:
        raise InputError(
            f"{path} holds Python objects, which are never loaded, or is damaged. Save plain "
            "arrays; put images of mixed sizes in a folder for each class."
        ) from error


def _as_images(array: np.ndarray) -> np.ndarray:
    if array.ndim == 3:
        array = array[..., None]
    elif array.ndim == 4 and array.shape[1] in (1, 3) and array.shape[3] > 4:  # PyTorch's order
        array = np.ascontiguousarray(np.moveaxis(array, 1, -1))
    return array


def are_8_bit_values(images: np.ndarray) -> bool:
    """Pixels are often saved as wider integers, or as floats from 0 to 255."""
    if images.dtype == np.uint8:
        return True
    return images.min() >= 0 and 1 < images.max() <= 255 and not np.any(images % 1)


def _as_inputs(parts: dict[str, np.ndarray]) -> tuple[dict[str, np.ndarray], float | None]:
    """Each part's images as uint8 or floats, and the `Dataset.intensity_scale` of deep ones."""
    train, arrays = parts["train"], parts.values()
    if not all(x.ndim == 4 and x.size and x.dtype.kind in "iuf" for x in arrays):
        return parts, None
    if all(map(are_8_bit_values, arrays)):
        return {part: x.astype(np.uint8, copy=False) for part, x in parts.items()}, None
    if any(x.dtype == np.uint8 for x in arrays):  # beside others that aren't, which is refused
        return parts, None
    if all(x.dtype == np.uint16 for x in arrays):
        return {part: x / np.float32(FULL_16_BITS) for part, x in parts.items()}, FULL_16_BITS
    floats = {part: x.astype(np.float32, copy=False) for part, x in parts.items()}
    if train.dtype.kind != "f":
        return floats, 1
    lows, highs = train.min(axis=(0, 1, 2)), train.max(axis=(0, 1, 2))
    # One range would flatten channels that measure different things, and the network normalises
    # each by itself anyway.
    share_a_scale = (highs - lows).min() > (highs.max() - lows.min()) / 4
    return floats, 1 if share_a_scale and (lows.min() < 0 or highs.max() > 1) else None


def _decoded(array: np.ndarray) -> np.ndarray:
    return np.char.decode(array, "utf-8", "replace") if array.dtype.kind == "S" else array


def _flat(labels: np.ndarray) -> np.ndarray:
    """From a column, bytes or one-hot rows."""
    labels = _decoded(labels)
    if labels.ndim == 2 and labels.shape[1] == 1:
        return labels[:, 0]
    if labels.ndim == 2 and np.isin(labels, (0, 1)).all() and (labels.sum(axis=1) == 1).all():
        return labels.argmax(axis=1)
    if labels.ndim != 1 or (labels.dtype.kind == "f" and not np.all(labels % 1 == 0)):
        raise InputError(
            f"Labels must be one name or whole number an image, got {labels.dtype} {labels.shape}."
        )
    return labels
