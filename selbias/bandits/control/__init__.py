"""A control function for bandits."""
