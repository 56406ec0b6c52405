"""GAIL (Ho and Ermon 2016): PPO on rewards from a discriminator of demonstrations."""
