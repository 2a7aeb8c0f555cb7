"""For each row of a table, whether some features alone can change its class."""
