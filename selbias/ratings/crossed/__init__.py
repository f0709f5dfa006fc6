"""Crossed user and item effects."""
