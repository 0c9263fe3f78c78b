"""The evidence on each candidate, with a module a kind."""
