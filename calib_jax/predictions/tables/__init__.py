"""Reads users' tables, such as predictions and manifests, as named columns."""
