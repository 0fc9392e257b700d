"""The way out of quarantine."""
