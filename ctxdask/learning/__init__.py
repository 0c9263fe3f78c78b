"""The learners that every other package uses."""
