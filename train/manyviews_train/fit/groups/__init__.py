"""How groups and annotators deviate from the score that all share."""
