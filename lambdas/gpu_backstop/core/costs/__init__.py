"""What failed nodes cost."""
