"""Classifies images with the model in this folder. It needs NumPy, Pillow and onnxruntime.

`python serve.py IMAGE...` prints CSV. In a server of your own, put this folder on `sys.path`:

    import serve

    model = serve.load()
    columns = model.classify(["photo.jpg"])  # files, their bytes, Pillow images or arrays
"""

import argparse
import sys
from pathlib import Path
from typing import Any

FOLDER = Path(__file__).resolve().parent
sys.path.append(str(FOLDER / "modules.zip"))

from calib_jax._utils.text import printable  # noqa: E402
from calib_jax.data.image_listing import images_in  # noqa: E402
from calib_jax.errors import InputError  # noqa: E402
from calib_jax.evaluation.image_answers import as_csv  # noqa: E402
from calib_jax.export.served_model import ServedModel  # noqa: E402


def load(**session_options: Any) -> ServedModel:
    """Opens the model. The keywords go to `onnxruntime.InferenceSession`, as `providers` does."""
    return ServedModel(FOLDER, **session_options)


def main() -> int:
    parser = argparse.ArgumentParser(description="Classify images, and print the answers as CSV.")
    parser.add_argument("images", nargs="+", metavar="IMAGE", help="A file, or a folder of them.")
    try:
        paths = images_in(parser.parse_args().images, Path)
        text = as_csv(paths, load().classify(paths), {})
    except InputError as error:
        print(f"error: {printable(str(error))}", file=sys.stderr)
        return 2
    sys.stdout.buffer.write(text.encode(errors="backslashreplace"))
    return 0


if __name__ == "__main__":
    sys.exit(main())
