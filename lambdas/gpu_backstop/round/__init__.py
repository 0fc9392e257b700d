"""The round: one step of an incident. It is the only code that removes a node."""
