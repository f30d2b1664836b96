"""Reads any model's saved predictions, and says how well calibrated they are."""
