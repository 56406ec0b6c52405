"""What lets a policy use its past: a history of steps, and a recurrent cell."""
