"""Defaults that suit the machine, and an environment that is measured in random play."""
