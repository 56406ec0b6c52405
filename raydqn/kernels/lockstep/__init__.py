"""Runs the code of one training run for a whole pack of runs at once, as `vmap` would.

The runs are the pack's *members*. They share one set of Python objects, and so must all take the
same path through the code. Whatever would make that untrue raises `Unpackable`.
"""
