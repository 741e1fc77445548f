"""`drift`: the worst change of the columns that is the same for every row."""
