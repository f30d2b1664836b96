"""`python -m calib_jax` is `calib-jax`."""

import sys

from calib_jax.cli import main

if __name__ == "__main__":
    sys.exit(main())
