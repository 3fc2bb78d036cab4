"""Put the findings together, for a person and for a program."""
