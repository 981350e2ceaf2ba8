"""From tables in any layout to the answers to each question."""
