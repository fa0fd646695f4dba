"""A model's own files: its template, tokenizer and settings, wherever they are."""
