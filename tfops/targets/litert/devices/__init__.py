"""Files for a phone's GPU, a browser or a microcontroller: how they are lowered, and the runtimes that prove them."""
