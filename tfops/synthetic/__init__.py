"""The values and sizes that tfops makes up for inputs, for `from_torch`'s check and the validator alike."""
