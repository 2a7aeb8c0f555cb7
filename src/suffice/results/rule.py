"""A box around a row, and how it does on real rows."""


class Rule:
    pass
