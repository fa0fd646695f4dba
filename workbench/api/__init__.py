"""The notebook's calls. Each is a thin, typed front door, and the command of its name calls it."""
