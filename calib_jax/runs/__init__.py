"""Stored runs, read-only: their files, their results, and the upgrade of older formats."""
