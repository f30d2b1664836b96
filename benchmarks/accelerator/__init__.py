"""One report on whatever device is present: `make accelerator-report`."""
