"""What every REST route shares: its caller, its body, its refusals and its documentation."""
