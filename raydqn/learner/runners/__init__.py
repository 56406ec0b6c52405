"""Ways to run a network forward and backward, from the fastest to the most general."""
