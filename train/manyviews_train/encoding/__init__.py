"""From posts to features."""
