"""Runs, clusters, parts, locks, and who owns an output."""
