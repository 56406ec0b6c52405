"""Measurements of speed, run by `raydqn bench`."""
