"""The validated model, data, domain and question, and their fingerprints. No engine is here."""
