"""OpenTofu with its providers, and a moto for it to apply to."""
