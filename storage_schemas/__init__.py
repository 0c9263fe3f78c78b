"""One declarative file for each stored format and version."""
