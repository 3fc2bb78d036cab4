"""Find a quantised file that is as accurate as the user demands."""
