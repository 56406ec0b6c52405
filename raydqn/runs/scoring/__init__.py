"""Plays test games and matches with stored policies and rules."""
