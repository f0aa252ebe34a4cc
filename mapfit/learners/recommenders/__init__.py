"""Models of (user, item, rating) tables."""
