"""From a config file and flags to a frozen, typed config, and from its names to factories."""
