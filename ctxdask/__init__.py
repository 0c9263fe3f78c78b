"""Learn how objects sit together, and put that to work on any detector's output."""
