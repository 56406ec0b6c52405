"""The CPU's runner for chains: each core takes tiles of rows through all the layers."""
