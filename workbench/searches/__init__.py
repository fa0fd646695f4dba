"""Searches for faults, each of which replays many times."""
