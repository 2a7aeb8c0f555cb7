"""The value of a set of features: how much of the model's behaviour is fixed by keeping them.

The other features are redrawn from a distribution. The *loss* is then the probability that the
decision flips, or the share of the score's variance that is left unexplained.

- `engines` chooses how to compute it, and `function` turns a loss into the value that is searched.
- Exact losses: `empirical` on the rows of the data, `tree` on one tree, `table` on a small domain,
  and `variance` for scores.
- Sampled losses: `batches` of trials, with fast ones for trees in `tree_batch`, `mask_batch` and
  `conditional_batch`; `sequential` races candidates on one sample, and tests them on another.
  `mix` tells which classes a distribution draws, and samples a rare one more heavily.
- `means` is the mean score in place of the value, and the reason codes that it guides.
- `redrawn` holds what the questions to one model share, and `paths` the probabilities of a tree's
  paths.
"""
