"""Matching, measures and folds."""
