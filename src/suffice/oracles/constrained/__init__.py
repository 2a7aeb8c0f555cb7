"""Keeps an oracle that knows only boxes to the rows that can occur."""
