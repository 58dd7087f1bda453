"""What a resize does to pixels and to their gradient."""
