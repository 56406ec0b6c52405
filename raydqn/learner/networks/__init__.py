"""The networks, and the step from stored observations to their inputs."""
