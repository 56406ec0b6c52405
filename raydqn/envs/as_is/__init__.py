"""Compiles the `reset` and `step` of a Gymnasium environment as they are."""
