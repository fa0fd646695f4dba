"""The views of the searches wing."""
