"""How a model writes its turn: the format as data, learning it from a template, and the one reader of it."""
