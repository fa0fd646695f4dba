"""The second stage: what is wrong in a capture. A rule gives a code and evidence, and never a layer."""
