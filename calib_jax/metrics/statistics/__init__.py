"""Confidence intervals and hypothesis tests for the metrics."""
