"""A file a command. Each only orders stages."""
