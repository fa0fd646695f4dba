"""Diagnosing an application's traffic, in three stages that `doctor.py` runs in turn.

1. `reading/` turns text into captures. It knows exact formats only, and says what it could not read.
2. `rules/` say what they see in a capture, as a code and the evidence for it.
3. `layers.toml` gives the layer for each code and evidence, and `verdict.py` names the one that leads.
"""
