"""The ways in. A door parses its input, calls one service and formats the result."""
