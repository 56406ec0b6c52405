"""Tabular Q-learning (Watkins 1989), in which many agents share one table."""
