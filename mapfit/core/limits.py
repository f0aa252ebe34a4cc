"""The sizes past which input is refused. docs/data.md lists them for users."""

MAX_LINE_BYTES = 1 << 26
MAX_FEATURE_INDEX = 1 << 25
MAX_CLASSES = 1_000
MAX_CATEGORIES = 100_000
MAX_IDS = 20_000_000
