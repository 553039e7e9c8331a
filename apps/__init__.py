"""The Django apps. Each imports only from those that come before it in the settings."""
