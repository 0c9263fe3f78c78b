"""The stages that commands are made of, each sharded over Dask."""
