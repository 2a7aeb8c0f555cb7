"""Speed goals, measured side by side."""
