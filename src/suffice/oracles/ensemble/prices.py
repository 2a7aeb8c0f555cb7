"""A Lagrangian bound on the lead of a residual.

Each tree picks its own leaf, but pays a price for every branch on the way; each column picks one
option, and earns the prices of the branches that it agrees with. A real row earns at least what
its trees pay, so the best total bounds its lead, whatever the prices. Subgradient steps raise
them where trees and columns disagree. This is the dual of the linear program of Misic,
"Optimization of Tree Ensembles" (2020). Prices are whole numbers, so the bound is exact.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from suffice.oracles.ensemble.layout import Indices, Layout, indices, unsigned
from suffice.oracles.ensemble.options import Options, choose
from suffice.oracles.ensemble.residual import Residual
from suffice.runtime.arrays import Floats
from suffice.runtime.jit import inlined, kernel


class Market(NamedTuple):
    saved: Floats
    """The last price of each branch of the model, numbered as `Layout.children`."""
    price: Floats
    """For each slot, as are the next four: the price of the branch into it."""
    drift: Floats
    """The direction in which that price is moving."""
    net: Floats
    """The greatest lead under it, less the prices on the way down."""
    actual: Floats
    """The lead of the leaf under it that the chosen options reach."""
    flow: Floats
    pull: Floats
    """For each test, how much more it pays to go left than right."""
    worth: Floats
    """For each option, what it earns."""
    visits: Floats
    """For each option, how often it was chosen of late."""
    kept: Indices
    """For each column, the option of the best row so far."""
    move: Indices


def new_market(layout: Layout, options: Options) -> Market:
    n_nodes = len(layout.test)
    return Market(
        saved=np.zeros(2 * n_nodes),
        price=np.empty(n_nodes),
        drift=np.empty(n_nodes),
        net=np.empty(n_nodes),
        actual=np.empty(n_nodes),
        flow=np.empty(n_nodes),
        pull=np.zeros(len(options.left)),
        worth=np.empty(len(options.test)),
        visits=np.empty(len(options.test)),
        kept=indices(len(options.column)),
        move=indices(len(options.column)),
    )


@inlined
def best_option(options: Options, market: Market, column: int) -> int:
    """Price the options of a column from `pull`. A tie goes to the one already chosen."""
    earned, most, best = 0.0, -np.inf, options.first[column]
    for option in range(options.first[column], options.first[column + 1]):
        earned += options.sign[option] * market.pull[options.test[option]]
        worth = earned + options.barred[option]
        market.worth[option] = worth
        best = unsigned(option) if worth > most else best
        most = max(most, worth)
    chosen = options.chosen[column]
    return unsigned(chosen if market.worth[chosen] == most else best)


@inlined
def clear_pulls(residual: Residual, market: Market) -> None:
    for fork in range(residual.size.forks):
        market.pull[residual.test[fork]] = 0.0


@kernel
def open_market(residual: Residual, options: Options, market: Market) -> float:
    """Start from the saved prices. Returns the sum of those of right branches."""
    n_roots, rights = residual.size.roots, 0.0
    clear_pulls(residual, market)
    for fork in range(residual.size.forks):
        left, branch = n_roots + 2 * fork, 2 * residual.node[fork]
        for side in range(2):
            market.price[left + side] = market.saved[branch + side]
            market.drift[left + side] = 0.0
        market.pull[residual.test[fork]] += market.saved[branch] - market.saved[branch + 1]
        rights += market.saved[branch + 1]
    for slot in range(n_roots + 2 * residual.size.forks):
        market.net[slot] = residual.lead[slot]
    for option in range(options.first[options.size.columns]):
        market.visits[option] = 0.0
    return rights


@kernel
def close_market(residual: Residual, market: Market) -> None:
    for fork in range(residual.size.forks):
        for side in range(2):
            price = market.price[residual.size.roots + 2 * fork + side]
            market.saved[2 * residual.node[fork] + side] = price


@kernel
def trade(
    residual: Residual, options: Options, market: Market, weight: float
) -> tuple[float, float]:
    """Let columns and trees choose. Returns the total, but for right branches, and the lead."""
    total = 0.0
    for column in range(options.size.columns):
        best = best_option(options, market, column)
        choose(options, column, best)
        total += market.worth[best]
        market.visits[best] += weight
    net, price, actual = market.net, market.price, market.actual
    n_roots, n_forks = residual.size.roots, residual.size.forks
    for back in range(n_forks):
        fork = unsigned(n_forks - 1 - back)
        left, slot = n_roots + 2 * fork, residual.slot[fork]
        net[slot] = max(net[left] - price[left], net[left + 1] - price[left + 1])
        actual[slot] = actual[left + (options.left[residual.test[fork]] == 0)]
    lead = 0.0
    for root in range(n_roots):
        total += net[root]
        lead += actual[root]
    return total, lead


@kernel
def steer(residual: Residual, options: Options, market: Market, momentum: float) -> float:
    """Turn the drift towards the disagreements of the last trade. Returns its squared length."""
    net, price, flow, drift = market.net, market.price, market.flow, market.drift
    n_roots, length = residual.size.roots, 0.0
    for root in range(n_roots):
        flow[root] = 1.0
    for fork in range(residual.size.forks):
        left, agreed = n_roots + 2 * fork, options.left[residual.test[fork]]
        market.pull[residual.test[fork]] = 0.0
        gap = net[left] - price[left] - (net[left + 1] - price[left + 1])
        arriving = flow[residual.slot[fork]]
        leftward = arriving * (gap + agreed > 0.5)  # In a tie, the tree follows the column.
        flow[left], flow[left + 1] = leftward, arriving - leftward
        first = momentum * drift[left] + leftward - agreed
        second = momentum * drift[left + 1] + (arriving - leftward) - (1 - agreed)
        first *= (first > 0) | (price[left] > 0)
        second *= (second > 0) | (price[left + 1] > 0)
        drift[left], drift[left + 1] = first, second
        length += first * first + second * second
    return length


@kernel
def reprice(residual: Residual, market: Market, step: float, ceiling: float) -> float:
    """Move the prices along the drift. Returns the sum of those of right branches."""
    price, drift, n_roots, rights = market.price, market.drift, residual.size.roots, 0.0
    for slot in range(n_roots, n_roots + 2 * residual.size.forks):
        price[slot] = min(max(price[slot] + np.rint(step * drift[slot]), 0.0), ceiling)
    for fork in range(residual.size.forks):
        left = n_roots + 2 * fork
        market.pull[residual.test[fork]] += price[left] - price[left + 1]
        rights += price[left + 1]
    return rights
