"""The schemes that give each feature, or each test of a tree, a weight."""
