"""Errors that the command line prints as a single message, with no traceback."""

__all__ = ["DivergenceError", "InputError", "Stopped"]


class InputError(ValueError):
    """A value, config, file or directory that can't be used. The message says what to change."""


class UnreadableImageError(InputError):
    """An image that can't be decoded, or is too large. The message begins with its name."""


class ImageTooLargeError(UnreadableImageError):
    """An image with more pixels than the limit."""


class DivergenceError(FloatingPointError):
    """The loss or the network's output became NaN or infinite during training."""

    @classmethod
    def at(cls, step: int, what: str) -> "DivergenceError":
        return cls(
            f"{what} at step {step}, so training stopped. Lower optimizer.learning_rate, or "
            "look for a division by zero in a custom loss or model, or for a custom method that "
            "gives an image operation or an attack inputs outside [0, 1]."
        )


class Stopped(KeyboardInterrupt):
    """A signal stopped the run, after it had saved what it needs to resume.

    Like Ctrl-C, it is not caught by `except Exception`, so it also ends a loop over runs.

    Attributes:
      signal_number: the number of the signal, such as `signal.SIGTERM`.
    """

    def __init__(self, signal_number: int):
        super().__init__(signal_number)
        self.signal_number = signal_number


def what_to_install(error: ModuleNotFoundError) -> str:
    """Says how to get a package that the light install, requirements/audit.txt, leaves out."""
    module = str(error.name).partition(".")[0]
    if package := {"pyarrow": "pyarrow", "sklearn": "scikit-learn"}.get(module):
        return f"This needs {package}, which isn't installed. Run `pip install {package}`."
    return (
        f"This needs the full install of calib_jax, and {module} isn't installed. Run "
        "`pip install .` in the calib_jax checkout, without --no-deps."
    )
