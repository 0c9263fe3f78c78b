"""Probability maps and guided search."""
