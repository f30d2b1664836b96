"""Runs a trained model over data, and scores its predictions."""
