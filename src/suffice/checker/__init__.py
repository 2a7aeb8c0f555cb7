"""The independent checker behind `verify`. It imports no engine and no search.

How a verdict comes about:

1. `verifying` reads the model and the data afresh, and puts the answer's question again.
2. `claims` lists all that the answer asserts, and pairs each claim with a function that checks it.
3. A quoted row, count or number is recomputed with the model's own `predict`. A claim about all
   rows goes to `exact`, which looks for a counterexample: by enumeration, by replaying a
   certificate (`proofs`), by bounds on ever smaller boxes (`bisection`), or by a mixed-integer
   program (`programs`). A claim about a probability goes to `probabilities`. `methods` says which
   of these apply to which form of model.
4. A check that returns confirms its claim. Otherwise it raises one of the `failures`, and the
   claim is refuted or not checked. The verdict is `ok` only if every claim is confirmed.
"""
