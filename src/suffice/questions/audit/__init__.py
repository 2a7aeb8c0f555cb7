"""Whether an explanation from elsewhere is a sufficient reason."""
