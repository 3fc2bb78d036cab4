"""Which nodes a converter cannot take: all of them, early, with their place in the source and a remedy that applies."""
