"""Synthetic scenes and imitated detectors, for the demo and the tests."""
