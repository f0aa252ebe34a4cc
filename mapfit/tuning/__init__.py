"""Cross-validation and search that do each piece of shared work once."""
