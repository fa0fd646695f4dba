"""Live requests that isolate a fault."""
