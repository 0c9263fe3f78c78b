"""Exporters. Each turns batches of objects into files, the same byte for byte every time."""
