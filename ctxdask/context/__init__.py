"""Pair features, their counts, and the models built on them."""
