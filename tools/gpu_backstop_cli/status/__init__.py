"""What the ledger says of a deployed backstop."""
