"""For each row of a table: whether some features alone can change it, and by how much."""
