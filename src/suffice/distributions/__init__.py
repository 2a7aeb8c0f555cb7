"""The distributions from which features that are not kept are redrawn.

A `Distribution` is what the user names and an answer saves. Fitted to the data, it draws coded
rows and says what theory promises of its values. Saved answers are verified against the same fit,
so neither bins nor draws may change.
"""
