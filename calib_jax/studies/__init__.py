"""What `calib-jax sweep`, `table` and `report` do. It exports nothing: study files are data."""
