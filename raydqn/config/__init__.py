"""The settings of a run: their schema, their layers, and the migration of stored ones."""
