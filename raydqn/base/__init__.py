"""What every layer uses: errors, option types, imports by name, files, storage and seeds."""
