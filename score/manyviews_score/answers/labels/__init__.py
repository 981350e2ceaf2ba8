"""From a labelled table to what its annotators say of each post."""
