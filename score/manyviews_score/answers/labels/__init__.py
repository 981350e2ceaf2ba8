"""From a labelled table to each post's truth."""
