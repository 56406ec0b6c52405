"""A run's own game: written down as the run starts, and found again to play or to resume it."""
