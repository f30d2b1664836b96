"""serve.py, and a zip of the modules of calib_jax that it imports."""

import ast
import hashlib
import io
import re
import zipfile
from collections.abc import Iterator
from pathlib import Path

_ROOT = Path(__file__).parents[2]
# These packages' own __init__.py import JAX, so an export gets an empty one.
_EMPTIED = ("calib_jax", *(f"calib_jax.{x}" for x in ("data", "evaluation", "export", "images")))
_IMPORT = re.compile(r"^( *from )calib_jax\b", re.MULTILINE)


def server_files() -> dict[str, bytes]:
    """The content of each file, by name.

    The package gets a name from its content, so that one process can import an installed calib_jax
    and the exports of several versions.
    """
    script = (Path(__file__).parent / "templates/serve.py").read_text("utf-8")
    sources = dict(sorted(_sources(script).items()))
    package = f"calib_jax_{hashlib.sha256(repr(sources).encode()).hexdigest()[:8]}"

    def renamed(source: str) -> bytes:
        return _IMPORT.sub(rf"\1{package}", source).encode()

    with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
        for path, source in sources.items():
            # A ZipInfo has a fixed date, so the same code always gives the same file.
            entry = zipfile.ZipInfo(package + path.removeprefix("calib_jax"))
            archive.writestr(entry, renamed(source), zipfile.ZIP_DEFLATED)
    return {"serve.py": renamed(script), "modules.zip": content.getvalue()}


def _sources(script: str) -> dict[str, str]:
    """Every module of ours that the script imports, directly or not, by its path."""
    sources, waiting = dict[str, str](), list(_imported(script))
    while waiting:
        module = waiting.pop()
        stem = module.replace(".", "/")
        path = f"{stem}/__init__.py" if (_ROOT / stem).is_dir() else f"{stem}.py"
        if path not in sources and (_ROOT / path).is_file():  # else it is a name inside a module
            sources[path] = "" if module in _EMPTIED else (_ROOT / path).read_text("utf-8")
            waiting += [module.rpartition(".")[0] or module, *_imported(sources[path])]
    return sources


def _imported(source: str) -> Iterator[str]:
    """Only imports at the top of a file count. The others serve fitting and saving."""
    for node in ast.parse(source).body:
        if isinstance(node, ast.ImportFrom) and str(node.module).startswith("calib_jax"):
            yield from (str(node.module), *(f"{node.module}.{x.name}" for x in node.names))
