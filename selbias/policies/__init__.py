"""Policies that learn while they decide."""
