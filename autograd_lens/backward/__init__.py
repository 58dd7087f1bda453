"""Runs recorded backward nodes without the engine, so that nothing of the user changes."""
