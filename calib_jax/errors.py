"""The errors that the commands print as one message, with no traceback."""

__all__ = ["DivergenceError", "InputError"]


class InputError(ValueError):
    """A value, config, file or directory that can't be used. The message says what to change."""


class DivergenceError(FloatingPointError):
    """The loss or the network's output stopped being finite."""

    @classmethod
    def at(cls, step: int, what: str) -> "DivergenceError":
        return cls(
            f"{what} at step {step}, so training stopped. Lower optimizer.learning_rate, or "
            "look for a division by zero in a custom loss or model."
        )
