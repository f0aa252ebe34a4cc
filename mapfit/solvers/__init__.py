"""Single-machine numerics. Nothing here knows about shards or engines."""
