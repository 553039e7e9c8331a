"""The command line's door: reading flags, files and signals, and printing results."""
