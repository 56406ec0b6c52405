"""The CPU's runner: each core takes tiles of rows through all the steps of a network."""
