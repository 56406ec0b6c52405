"""Frames, and the ways in which they travel between processes."""
