"""Training throughput: our loop against bare JAX steps, Pillow and PyTorch."""
