"""The algorithms. Each folder has one's settings, records, acting, loss and presets."""
