"""Many runs in one folder: seeds, grids, and the packs that train them together."""
