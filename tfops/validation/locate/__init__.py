"""After a failure, find the node or the submodule at fault."""
