"""Pure functions of arrays that say whether two results are the same, with the one table of tolerances."""
