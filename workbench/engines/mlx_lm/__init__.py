"""mlx-lm. `engine.py` runs in the workbench, and the other files in the engine's own environment."""
