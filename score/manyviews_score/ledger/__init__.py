"""The state of an output: what made each result, who is writing, and what is unfinished."""
