"""Works out what a table's columns mean, and reads them as `Predictions`."""
