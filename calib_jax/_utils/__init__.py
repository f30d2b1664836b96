"""Checks, files, text and pages, for both halves of the package. None of it needs JAX."""
