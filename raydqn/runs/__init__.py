"""A run from start to end: training, its folder, its dashboard and its evaluation."""
