"""What ops and lowerings share: sizes, dtype promotion, checks, run-time guards and primitive moves."""
