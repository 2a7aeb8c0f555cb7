"""Where to split a region whose best row wins on paper, yet loses in the library's arithmetic."""

from suffice.models.vote import SOFTMAX, Vote, rounded
from suffice.oracles.ensemble.layout import NO_TEST, SplitLayout, signed
from suffice.oracles.ensemble.region import BOTH, Subgrid
from suffice.oracles.ensemble.restricted import Restricted
from suffice.runtime.arrays import Int32s
from suffice.runtime.jit import kernel

_DEAD, _MIXED = -1, -2


@kernel
def varying_test(vote: Vote, region: Subgrid, restricted: Restricted, example: Int32s) -> int:
    """The test of the highest fork over leaves that differ; `NO_TEST` if both scores are fixed."""
    values = vote.stages.values if len(vote.stages.ends) else vote.values
    for position in range(restricted.size.leaves):
        leaf = signed(restricted.leaf_node[position])
        example[restricted.leaf_slot[position]] = _DEAD if region.dead[leaf] else leaf
    test = NO_TEST
    for fork in range(restricted.size.forks - 1, -1, -1):
        left = restricted.size.roots + 2 * fork
        first, second = int(example[left]), int(example[left + 1])
        mixed = min(first, second) == _MIXED
        if min(first, second) >= 0:
            for k in range(values.shape[1]):
                mixed |= values[first, k] != values[second, k]
        example[restricted.slot[fork]] = _MIXED if mixed else max(first, second)
        if mixed:
            test = signed(restricted.test[fork])
    return test


@kernel
def softmax_may_tip(vote: Vote, leaves: Int32s, rival: int, opponent: int) -> bool:
    """Whether two scores are so close that the other scores decide if they round alike."""
    if vote.rule != SOFTMAX:
        return False
    gap = abs(_score(vote, leaves, rival) - _score(vote, leaves, opponent))
    return gap < 2.0**-20 * vote.divisor and (gap > 0 or len(vote.stages.ends) > 0)


@kernel
def any_open_test(layout: SplitLayout, region: Subgrid) -> int:
    for root in layout.roots:
        node = signed(root)
        while layout.test[node] != NO_TEST:
            sides = region.sides[layout.test[node]]
            if sides == BOTH:
                return signed(layout.test[node])
            node = signed(layout.children[2 * node + sides - 1])
    return NO_TEST


@kernel
def _score(vote: Vote, leaves: Int32s, score: int) -> float:
    total = vote.base[score]
    for tree in range(len(leaves)):
        if 0 <= score - vote.first_score[tree] < vote.values.shape[1]:
            value = vote.values[leaves[tree], score - vote.first_score[tree]]
            total = rounded(total + value, vote.float32)
    return float(total)
