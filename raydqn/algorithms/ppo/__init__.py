"""Decoupled PPO (Hilton et al. 2021), with generalised advantage estimation."""
