"""Environments by name, Gymnasium in and out, and plain and random play."""
