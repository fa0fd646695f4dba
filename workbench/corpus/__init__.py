"""Fixtures and scenarios, their tokens and strategies, and a model from the user's files."""
