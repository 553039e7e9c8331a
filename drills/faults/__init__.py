"""The fault drill: every request id is sent several times while things break around it."""
