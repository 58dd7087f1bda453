"""Sentences and fixes. Each .toml file here is one part of the catalogue, and decides nothing."""
