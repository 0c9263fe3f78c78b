"""Zarr reading and writing."""
