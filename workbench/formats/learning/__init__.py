"""Learning a format from a chat template: render messages made of sentinels, and see what stands between them."""
