"""The tests of whether one trait's groups differ: in how often, in which posts, and in how consistently."""
