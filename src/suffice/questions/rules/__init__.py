"""Rules: conditions under which real rows get one decision, confirmed on held-out rows."""
