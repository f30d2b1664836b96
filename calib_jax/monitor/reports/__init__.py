"""The monitor's results in words and on a page."""
