"""From features to heads, calibrators and decisions."""
