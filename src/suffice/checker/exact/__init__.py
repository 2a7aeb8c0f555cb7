"""Claims about all rows of a region, decided by a complete search for a counterexample."""
