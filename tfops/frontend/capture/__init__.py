"""All that needs PyTorch: exporting a module, translating its graph into a program, and checking the result."""
