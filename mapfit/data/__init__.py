"""From files and arrays to blocks.

A `Dataset` names the input. It is cut into pieces, which a worker decodes into `Rows` as a
`Schema` directs. An `Encoding` turns those into the `Block`s that a `Shard` gives to mappers.
"""
