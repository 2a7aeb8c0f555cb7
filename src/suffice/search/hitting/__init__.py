"""All the minimal hitting sets of a family: counted, listed, or the heaviest of them.

`families` is the entry point. It compiles them into a `zdd`, and if that is too large falls back on
`mmcs` to list them or on `maxsat` to optimise. `nearest` measures distances between two families.
"""
