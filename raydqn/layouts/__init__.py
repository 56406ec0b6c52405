"""Layouts wire the rollout, replay and learner roles together."""
