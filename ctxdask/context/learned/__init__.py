"""The learned context model."""
