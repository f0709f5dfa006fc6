"""Estimators of each arm's coefficients, and the value of a policy."""
