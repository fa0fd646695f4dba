"""From the text that people paste to captures."""
