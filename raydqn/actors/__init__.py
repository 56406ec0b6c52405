"""The rollout and replay roles, and the frames between them. Nothing here knows of Ray."""
