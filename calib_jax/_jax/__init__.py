"""Devices, hosts, random keys and platforms, for the half of the package that trains."""
