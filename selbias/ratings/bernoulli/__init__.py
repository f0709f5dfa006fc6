"""Like-or-not tastes."""
