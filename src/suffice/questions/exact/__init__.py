"""Questions without a `delta`: their domain, their oracle, their answer and its evidence."""
