"""From stored bands to what the model sees: 8-bit RGB, infrared, and what was observed."""
