"""Readers and writers of annotation and detection formats: a module for each, listed in `registry`."""
