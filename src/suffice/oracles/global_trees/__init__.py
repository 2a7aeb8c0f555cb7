"""Questions about every row at once, for trees."""
