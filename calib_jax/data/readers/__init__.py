"""Finds, downloads and reads data sets in the layouts that other tools leave them in."""
