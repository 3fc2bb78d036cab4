"""The forms that an op has in each precision, and the graph that is put together from them."""
