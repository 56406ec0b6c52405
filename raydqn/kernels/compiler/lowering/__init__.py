"""Turns Python into the middle form, by running it on values that stand for those of run time."""
