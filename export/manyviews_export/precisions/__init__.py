"""The operators of the int8 and fp16 graphs."""
