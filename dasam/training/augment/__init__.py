"""Changes to a crop that keep its labels true: other waters, other ground, other sensors.

Images here are square, float32 (H, W, 3), from 0 to 1.
"""
