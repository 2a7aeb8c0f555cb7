"""A joint distribution fitted to the data."""


class Conditional:
    pass
