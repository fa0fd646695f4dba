"""Replaying many cases, and saving, loading and comparing runs."""
