"""What the model is shown: an engine's prompt, against what the official template writes for the same request."""
