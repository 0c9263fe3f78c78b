"""Finding near-copies among images, from their names, layouts and photographs."""
