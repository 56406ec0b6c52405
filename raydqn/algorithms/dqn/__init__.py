"""Ape-X DQN (Horgan et al. 2018): double Q-learning on n-step returns and a prioritized replay."""
