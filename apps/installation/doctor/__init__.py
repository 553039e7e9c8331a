"""Finding what is wrong with an installation, each fault with its fix."""
