"""Pure functions from a shard to a partial result. The shard is always the last argument."""
