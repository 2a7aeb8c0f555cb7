"""Sufficient and contrastive reasons: one, all of them, their number and their values."""
