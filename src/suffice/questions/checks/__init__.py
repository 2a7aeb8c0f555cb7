"""Properties of the whole model: that it ignores some features, or is monotone in one."""
