"""The base class of our frozen dataclasses."""

import dataclasses
from typing import Any, Self


class Record:
    """Gives a frozen dataclass a `replace` method."""

    def replace(self, **changes: Any) -> Self:
        """Copies the record with some fields changed.

        Args:
          **changes: the new values, by field.

        Returns:
          The copy. The original is unchanged.
        """
        return dataclasses.replace(self, **changes)  # type: ignore[type-var]
