"""What came of a round, and whether that is worth a mail."""
