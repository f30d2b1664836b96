"""Measures by simulation how often the audit's verdicts, tests and intervals are wrong."""
