"""Whole runs into an output folder: what the commands do."""
