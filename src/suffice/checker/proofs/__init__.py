"""Certificates, which an untrusted search writes and the checker replays."""
