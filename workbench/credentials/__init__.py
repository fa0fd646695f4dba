"""Finding keys, which `redact.py` then masks: by their name and value, by their place, and by their echo."""
