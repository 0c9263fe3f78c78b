"""Detectors, behind one protocol."""
