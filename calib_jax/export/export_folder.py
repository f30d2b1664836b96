"""Writes an export's files, and never replaces one that no export wrote."""

import hashlib
import json
from collections.abc import Mapping

from etils import epath

from calib_jax._utils import output_files, storage
from calib_jax._utils.storage import Json
from calib_jax.errors import InputError

FORMATS = ("onnx", "stablehlo")


def require_replaceable(folder: epath.Path, files: Mapping[str, bytes]) -> None:
    if folder.exists() and not folder.is_dir():
        raise InputError(f"`output_dir` must be a folder, and {folder} is a file.")
    for output in _outputs(folder, {"model.json": b"", **files}):
        output_files.require_replaceable(output.path, output.kind)


def require_no_other_model(folder: epath.Path, format: str, card: Json) -> None:
    """Both formats share one model.json, which must never describe another model than theirs."""
    others = [path for x in FORMATS if x != format and (path := folder / f"model.{x}").exists()]
    stored, wanted = _stored_card(folder), json.loads(storage.to_json(card))
    is_same = all(stored.get(key) == wanted[key] for key in ("weights_sha256", "calibration"))
    if others and not (is_same and bool(stored.get("unfamiliar")) == bool(card["unfamiliar"])):
        raise InputError(
            f"{others[0]} is another model, or has another rule. Remove it, or choose "
            "another `output_dir`."
        )


def write(folder: epath.Path, files: Mapping[str, bytes], card: Json) -> Json:
    """Returns what model.json holds: `card`, and a hash of each of the export's files."""
    stored = _stored_card(folder)  # what it says of the other format's files stays
    if card["unfamiliar"] and "model.onnx" not in files:
        card = card | {"unfamiliar": (stored.get("unfamiliar") or {}) | card["unfamiliar"]}
    earlier = stored.get("files", {})
    hashes = {name: digest for name, digest in earlier.items() if (folder / name).exists()}
    hashes |= {name: _digest(content) for name, content in files.items()}
    description = storage.to_json(card | {"files": hashes}, indent=1).encode()
    output_files.write(*_outputs(folder, {**files, "model.json": description}))
    return json.loads(description)


def _outputs(folder: epath.Path, files: Mapping[str, bytes]) -> list[output_files.Output]:
    card = _stored_card(folder)

    def is_ours(path: epath.Path) -> bool:
        if path.name.startswith("model."):
            return bool(card)
        # A user may have edited serve.py, or saved an audit's calibrator.json here.
        known = card.get("files", {}).get(path.name), _digest(files[path.name])
        return _digest(path.read_bytes()) in known

    kind = output_files.Kind("part of an export from calib_jax, as that wrote it", is_ours)
    return [output_files.Output(folder / name, kind, content) for name, content in files.items()]


def _stored_card(folder: epath.Path) -> Json:
    """Empty unless the folder holds an export."""
    is_ours = output_files.has_json_keys(path := folder / "model.json", "weights_sha256")
    return storage.from_json(path.read_bytes(), path) if is_ours else {}


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
