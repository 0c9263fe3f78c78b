"""A lazy pandas and xarray view of a store, which hides its ragged layout."""
