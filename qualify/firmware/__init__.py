"""Firmware: the manifest, a host's inventory, and how the two compare."""
