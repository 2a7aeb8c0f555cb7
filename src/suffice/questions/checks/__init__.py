"""Properties of the whole model: that it ignores features, is monotone, or decides as another."""
