"""An audit's sentences, tables, plots and pages."""
