"""Continuous tastes."""
