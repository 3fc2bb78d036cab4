"""Stock nodes, written in other stock nodes for the converters that lack them or get them wrong."""
