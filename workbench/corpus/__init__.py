"""Fixtures and scenarios, their tokens and strategies, and the proof that a model's format reads them."""
