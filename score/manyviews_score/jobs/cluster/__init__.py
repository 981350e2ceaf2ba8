"""Scoring on Ray. Workers read, score and write; the driver only hands out tasks."""
