"""Click rates with position taken out."""
