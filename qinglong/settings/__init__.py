"""Two settings modules: a lean one for commands, and the server's."""
