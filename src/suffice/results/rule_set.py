"""A few rules that sum up a model."""


class RuleSet:
    pass
