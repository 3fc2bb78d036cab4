"""Rewrite the ops of a converted model into those that a device takes and gets right. Imported in the worker only."""
