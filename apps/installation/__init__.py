"""Looking after an installation, on its host."""
