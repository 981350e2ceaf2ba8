"""Scoring files, resumably, here or on Ray."""
