"""What ops and lowerings share: sizes, dtype promotion, run-time checks and primitives that copy data."""
