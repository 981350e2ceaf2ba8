"""A study as files: tables for a paper, and a chart of the rates."""
