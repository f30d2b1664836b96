"""Counts the files in an image folder that are skipped, by kind."""

import collections

from etils import epath

from calib_jax.data import unread_formats


class SkippedFiles:
    def __init__(self) -> None:
        self.counts = collections.Counter[str]()
        self._advice: dict[str, str] = {}

    def add(self, kind: str, count: int = 1) -> None:
        self.counts[kind] += count

    def add_file(self, path: epath.Path, head: bytes = b"") -> None:
        """A file that is no image that we read. `head` holds its first bytes."""
        if known := unread_formats.recognise(path.name, head):
            self.add(f"{known.name} files")
            advice = f"{path} is in the {known.name} format, which isn't read. {known.remedy}."
            self._advice.setdefault(known.name, advice)
        else:
            self.add(f"{path.suffix.lower()} files" if path.suffix else "files with no extension")

    def summary(self) -> str:
        """Empty if nothing was skipped."""
        kinds = ", ".join(f"{kind} ({count:,})" for kind, count in self.counts.most_common())
        return " ".join([f"Skipped: {kinds}.", *self._advice.values()]) if kinds else ""
