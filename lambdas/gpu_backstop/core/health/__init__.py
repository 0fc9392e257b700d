"""What is wrong with a node, and for how long."""
