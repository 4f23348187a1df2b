"""From a scene to its logits: tiles, the pipeline and blending."""
