"""What every other package stands on: arrays, nests, calls, errors, progress and temporary folders."""
