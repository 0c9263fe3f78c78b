"""The stages of each command, sharded over Dask."""
