"""Seeded annotation studies and scored lakes whose truth is known, for tests and for `benchmarks.answers`.

A judgement is a normal score cut at thresholds: the post's level, plus the annotator's lean and taste, plus
noise. What one member of a group would say of a post then has a closed form.
"""
