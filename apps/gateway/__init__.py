"""The only HTTP client, and the providers' protocols."""
