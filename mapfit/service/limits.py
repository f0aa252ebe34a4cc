"""The sizes and rates past which the service refuses. docs/service.md lists them for users."""

MAX_REQUEST_BYTES = 1 << 16
MAX_UPLOAD_BYTES = 1 << 23
MAX_DATASET_BYTES = 1 << 32

MAX_FEATURES = 20_000
MAX_SLICE_CELLS = 1 << 24
MAX_JSON_CELLS = 1 << 21
MAX_TRANSFORMS = 200
MAX_HELD_OUT = 20_000
"""Every upload is scored on all the held-out rows, so this bounds what one costs."""

MAX_LAYERS = 8
MAX_UNITS = 1_024
MAX_WEIGHTS = 1 << 20
MAX_MAGNITUDE = 1e6
MAX_MEMBERS = 200
MAX_MODELS = 10_000
"""Of each kind, for one data set."""

REQUESTS_A_MINUTE = 6_000
STRANGERS_A_MINUTE = 60
"""Requests from one address that carry no valid token."""
