"""Proves the claims of a reason again, by plain means and without the engines that found it."""
