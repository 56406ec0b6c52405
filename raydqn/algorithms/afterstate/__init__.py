"""TD(lambda) on the values of afterstates, played by expectimax."""
