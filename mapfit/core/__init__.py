"""Blocks, the round contract, errors, and the few helpers that every layer shares."""
