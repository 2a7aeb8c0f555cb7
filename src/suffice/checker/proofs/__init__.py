"""Certificates about trees, which an untrusted search writes and the checker replays."""
