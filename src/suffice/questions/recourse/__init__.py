"""Plans: the least change to a row that gets another decision."""
