"""Read other people's files, and refuse those that are unsafe."""
