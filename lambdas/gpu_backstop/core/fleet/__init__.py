"""Nodes, NodeClaims and instances, and which of them are this cluster's."""
