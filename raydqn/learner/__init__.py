"""What the algorithms share: networks, runners, optimizers, action heads and the policy."""
