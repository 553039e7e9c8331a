"""Package folders, their templates, and their publications."""
