"""Labelled imagery: finding it, reading its labels, and cutting windows from it."""
