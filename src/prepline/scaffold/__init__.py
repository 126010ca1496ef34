"""Writing a new project."""
