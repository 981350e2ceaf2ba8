"""From a table of annotations to posts, perspectives and splits."""
