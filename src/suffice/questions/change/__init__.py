"""Why the decision for one row differs from that for an earlier one."""
