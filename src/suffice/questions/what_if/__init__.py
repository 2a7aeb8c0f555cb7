"""The score and the decision of one row, over all the values of one feature."""
