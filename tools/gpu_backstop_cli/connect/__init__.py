"""From flags and files to a deployed backstop, its cluster and its nodes."""
