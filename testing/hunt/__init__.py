"""The hunt for a wrong removal."""
