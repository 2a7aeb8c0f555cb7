"""Mixed-integer programs whose solutions include every wanted row.

Each is a relaxation. So an infeasible program proves that there is no such row, while a solution
counts only once the model itself has classified it.
"""
