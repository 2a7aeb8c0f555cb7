"""The engine for any model, known only by its predictions."""
