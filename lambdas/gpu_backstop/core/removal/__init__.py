"""Whether, when and how a failed node is removed."""
