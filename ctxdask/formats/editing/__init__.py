"""Correcting a dataset in its own files: each editor changes as little of their text as it can."""
