"""The views of the diagnosis wing."""
