"""Rules: boxes whose real rows nearly all get one class."""

from suffice.context.query import Query
from suffice.engines.workspace import Workspace
from suffice.results.rule import Rule
from suffice.results.rule_set import RuleSet


def find_rule(query: Query[Workspace]) -> Rule:
    raise NotImplementedError


def covering_rules(query: Query[Workspace], limit: int, coverage: float) -> RuleSet:
    raise NotImplementedError
