"""Provider keys, encrypted and bound to where they may be sent."""
