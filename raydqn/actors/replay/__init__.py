"""The replay role: it takes frames from rollouts, and gives batches to learners."""
