"""What the backstop would make of a cluster, with nothing deployed."""
