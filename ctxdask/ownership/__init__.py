"""Who owns an output: ctxdask replaces only what it wrote there, as the same kind, and nobody has changed."""
