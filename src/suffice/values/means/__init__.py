"""The mean score of a set of features, its Shapley values, and the reason codes that they guide.

`m(S)` is the model's mean score when a row keeps the features in `S` and the rest are redrawn.

- `score` chooses how `m` is computed, as a `game`; `scale` says what the score is.
- Exact games: `trees`, with its kernels in `multilinear` and `terms`, and `linear`.
- Any other model: `coalitions` enumerates or samples sets, and `redraws` gives their mean scores.
- `search` picks each row's reasons, and `probability` measures how often they settle its decision.
"""
