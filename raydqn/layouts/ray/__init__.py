"""The layout in which each role is a Ray actor."""
