"""Extensions of Numba that shorten a first run. Only these modules use its private API."""
