"""From the weights that devices train to models like any other."""

import hashlib
from typing import Any

import numpy as np

from mapfit.core.errors import InputError
from mapfit.models.mlp import Network
from mapfit.models.model import Model
from mapfit.service import tensors
from mapfit.service.limits import MAX_WEIGHTS
from mapfit.service.messages import Settings, Upload
from mapfit.service.tables import Dataset
from mapfit.service.transforms import Transform, Transforms
from mapfit.solvers.network import Layout


def layout_of(transform: Transform, settings: Settings) -> Layout:
    sizes = [transform.encoding.width, *settings.hidden, transform.outputs]
    if (layout := Layout(sizes, settings.activation)).size > MAX_WEIGHTS:
        raise InputError(f"these layers have {layout.size:,} weights; the limit is {MAX_WEIGHTS:,}")
    return layout


def record(rows: int, features: int, scale: str, identity: object, **more: Any) -> dict[str, Any]:
    """A model's `training`. Models of equal `identity` are stored once."""
    fingerprint = hashlib.sha256(repr(identity).encode()).hexdigest()
    known = {"rows": rows, "features": features, "scale": scale, "fingerprint": fingerprint}
    zeros = dict.fromkeys(("unlabelled", "imputed", "shards", "rounds", "objective"), 0)
    return zeros | {"converged": False} | known | more


def model_of(
    transform: Transform, settings: Settings, weights: np.ndarray, rows: int, **more: Any
) -> Model:
    """A model of the transform and then the network, which predicts in the label's own units."""
    layout = layout_of(transform, settings)
    raw = weights.astype(float)
    last = layout.layers(raw)[-1]
    last *= transform.spread
    last[-1] += transform.centre
    identity = (transform.id, layout, tensors.checksum(weights))
    training = record(rows, layout.sizes[0], transform.scale, identity, **more)
    return Model(
        "MLPRegressor" if transform.encoding.classes is None else "MLPClassifier",
        {"hidden_layer_sizes": settings.hidden, "activation": settings.activation},
        transform.encoding,
        Network(layout, raw),
        transform.guess,
        training | {"transform": transform.id, "settings": settings.model_dump()},
    )


def uploaded(transforms: Transforms, owner: Dataset, upload: Upload) -> Model:
    """A device's model, checked and scored."""
    transform = transforms.named(owner, upload.transform)
    weights = tensors.unsealed(upload, layout_of(transform, upload.settings).size)
    if upload.rows > owner.training_rows:
        raise InputError(f"the data set has only {owner.training_rows:,} training rows")
    model = model_of(
        transform, upload.settings, weights, upload.rows, by=f"trained on {upload.device}"
    )
    return transforms.scored(owner, model)
