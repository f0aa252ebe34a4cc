"""What requests may say. These classes check them, and are the OpenAPI schemas."""

from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field, StringConstraints

from mapfit.service import limits
from mapfit.service.access import Role

_ONE_LINE = r"^[^\x00-\x1f\x7f]*$"
Words = Annotated[str, StringConstraints(max_length=1_000, pattern=_ONE_LINE)]
Name = Annotated[
    str, StringConstraints(strip_whitespace=True, min_length=1, max_length=100, pattern=_ONE_LINE)
]
Number = Annotated[int, Field(ge=1, lt=2**31)]
Seed = Annotated[int, Field(ge=0, lt=2**32)]
Checksum = Annotated[str, Field(pattern=r"^[0-9a-f]{64}$")]
LeaseKey = Annotated[str, Field(pattern=r"^[0-9a-f]{32}$")]
Step = Annotated[str, Field(max_length=100, pattern=r"^[a-z]+(:\w+=[\w.+-]+(,\w+=[\w.+-]+)*)?$")]


class Message(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False, use_attribute_docstrings=True)


class NewDataset(Message):
    """The column and file options are those of `mapfit train`."""

    name: Name
    path: Words | None = None
    """A file or folder within the store. Without it, the request's body is the file."""
    label: Words | None = None
    task: Literal["classify", "regress"] | None = None
    """By default, a label of words or of a few whole numbers is a class."""
    holdout: float = Field(default=0.2, ge=0.01, le=0.5)
    source: Words = ""
    description: Words = ""
    comment: list[Words] = []
    """COLUMN=TEXT"""
    features: list[Words] = []
    ignore: list[Words] = []
    categorical: list[Words] = []
    text: list[Words] = []
    columns: list[Words] = []
    delimiter: Words | None = None
    decimal: Words | None = None
    quote: Words | None = None
    dates: Literal["dmy", "mdy"] | None = None
    header: Literal["yes", "no"] | None = None


class Recipe(Message):
    """The preprocessing. Each recipe is fitted once, to all of a data set's training rows."""

    columns: list[Words] = []
    """By default, all."""
    scale: Literal["none", "standard", "minmax", "maxabs"] | None = None
    """By default standard for a table, and maxabs for vectors."""
    text_mode: Literal["tfidf", "counts", "hashing"] = "tfidf"
    vocabulary: int = Field(default=1_000, ge=1, le=limits.MAX_FEATURES)
    step: list[Step] = Field(default=[], max_length=4, examples=[["pca:n_components=2"]])
    """Fitted steps, as for `mapfit train --step`."""


class SliceRequest(Recipe):
    dataset: Name
    n: int = Field(default=1_000, ge=1, le=limits.MAX_SLICE_CELLS)
    seed: Seed | None = None
    """By default a new one, so that devices get different rows."""
    sampling: Literal["uniform", "balanced"] = "uniform"
    """Balanced takes equally many rows of each class, as far as a class has them."""
    format: Literal["json", "safetensors"] = "json"


class Settings(Message):
    """A network, and how a device trains it."""

    hidden: list[Annotated[int, Field(ge=1, le=limits.MAX_UNITS)]] = Field(
        default=[32], max_length=limits.MAX_LAYERS
    )
    activation: Literal["relu", "tanh", "logistic"] = "relu"
    optimiser: Literal["adam", "momentum", "sgd"] = "adam"
    learning_rate: float = Field(default=0.01, gt=0, le=10)
    alpha: float = Field(default=1e-4, ge=0, le=10)
    """The penalty is alpha * |W|^2 / 2, beside the mean loss."""
    epochs: int = Field(default=10, ge=1, le=1_000)
    batch: int = Field(default=64, ge=1, le=1 << 20)
    seed: Seed = 0


class Weights(Message):
    arrays: str
    """A safetensors file, in base64, whose one array is `weights`: float32, and flat."""
    sha256: Checksum
    """Of that file."""
    rows: Number
    """How many rows the device trained on."""


class Upload(Weights):
    dataset: Name
    transform: Annotated[str, Field(pattern=r"^[0-9a-f]{16}$")]
    """As the slice named it."""
    settings: Settings
    device: Name = "device"


class Reference(Message):
    name: Annotated[Words, Field(min_length=1, max_length=255)]
    version: Number | None = None
    """By default, the live one."""


class NewEnsemble(Message):
    dataset: Name
    members: list[Reference] = Field(min_length=2, max_length=limits.MAX_MEMBERS)
    rule: Literal["vote", "average"] = "average"
    save: bool = True
    """If false, it is only scored."""


class Plan(Message):
    dataset: Name
    recipe: Recipe = Recipe()
    settings: Settings = Settings(epochs=2)
    rounds: int = Field(default=10, ge=1, le=1_000)
    devices: int = Field(default=4, ge=1, le=1_000)
    """How many slices a round averages."""
    rows: Number | None = None
    """In each slice. By default an equal share of the training rows, up to 10,000."""
    lease_seconds: float = Field(default=120, gt=0, le=86_400)


class LeaseRequest(Message):
    training: Number
    device: Name
    """Any name that no other device uses."""


class Result(Weights):
    lease: LeaseKey


class NewToken(Message):
    role: Role
    days: float = Field(default=30, gt=0, le=3_650)
    name: Words = ""
