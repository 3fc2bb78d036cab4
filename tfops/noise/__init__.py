"""How much a graph's results depend on rounding: which arithmetic each has been through, and how far it moves."""
