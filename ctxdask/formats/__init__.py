"""Annotation and detection formats. Everything becomes Scenes at this door."""
