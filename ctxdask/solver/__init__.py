"""One labelling problem an image."""
