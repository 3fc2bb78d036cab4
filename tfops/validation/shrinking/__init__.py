"""Shrink a runtime's failure to the smallest graph that still shows it, and write that as a test."""
