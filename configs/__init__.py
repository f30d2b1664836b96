"""The config files, installed as `calib_jax.configs` so that names like `cifar10/mit` work."""
