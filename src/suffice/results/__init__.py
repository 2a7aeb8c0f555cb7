"""The answer types, their wording and their saved form. Nothing here imports an engine."""
