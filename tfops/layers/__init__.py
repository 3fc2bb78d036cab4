"""Keras layers over the ops."""
