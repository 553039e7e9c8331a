"""What the pages read. Each selector checks the permission, and leaves an audit row."""
