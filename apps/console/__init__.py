"""The operator's side: what spans the other apps."""
