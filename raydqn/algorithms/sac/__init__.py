"""Soft actor-critic (Haarnoja et al. 2018), on n-step returns and a prioritized replay."""
