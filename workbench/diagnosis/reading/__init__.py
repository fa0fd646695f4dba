"""The first stage: from pasted text and live answers to captures."""
