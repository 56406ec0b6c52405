"""Scaling experiments: a grid of short runs, summed up in a table and in plots."""
