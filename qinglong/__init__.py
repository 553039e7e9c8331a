"""QingLong Prompts: settings, URLs and entry points."""
