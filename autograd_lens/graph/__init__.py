"""Plain data that describes a traced graph. Nothing here imports torch."""
