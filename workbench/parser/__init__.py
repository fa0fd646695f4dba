"""The one reader of a model's output, and the streaming parser around it. It needs only the standard library."""
