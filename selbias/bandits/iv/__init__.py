"""Instrumental variables: the columns, the two engines, the checks and the weak sets."""
