"""A Python client of the service."""

import hashlib
import ssl
import time
from typing import Any, Self
from urllib.parse import parse_qs, urlsplit

import httpx
import numpy as np

from mapfit.core.errors import InputError, MapfitError
from mapfit.service import tensors

Slice = tuple[dict[str, np.ndarray], dict[str, Any]]
"""The arrays, and what the service says of them."""
BUSY = (429, 502, 503, 504)


class Refused(InputError):
    def __init__(self, status: int, detail: str) -> None:
        super().__init__(f"the service refused: {detail}")
        self.status = status


class Client:
    """`address` may be a pairing link, which holds a token. `ca` is a certificate to trust.

    A device's requests are idempotent, so one that fails is retried for up to `patience` seconds.
    """

    def __init__(
        self, address: str, token: str | None = None, ca: str | None = None, patience: float = 120
    ) -> None:
        parts = urlsplit(address)
        token = parse_qs(parts.fragment).get("token", [token])[0]
        if parts.scheme not in ("http", "https") or not parts.hostname:
            raise InputError("the service's address starts with http:// or https://")
        if not (token and token.strip().isascii() and token.strip().isprintable()):
            raise InputError("give a token from mapfit token: --token, or MAPFIT_TOKEN")
        self._patience = patience
        self._has_connected = False
        self._http = httpx.Client(
            base_url=parts._replace(fragment="").geturl(),
            headers={"Authorization": f"Bearer {token.strip()}"},
            verify=ssl.create_default_context(cafile=ca) if parts.scheme == "https" else False,
            timeout=httpx.Timeout(600, connect=10),
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._http.close()

    def get(self, path: str, /, **query: Any) -> Any:
        return self.request("GET", path, query).json()

    def post(self, path: str, /, **body: Any) -> Any:
        return self.request("POST", path, json=body).json()

    def slice(self, dataset: str, n: int, **recipe: Any) -> Slice:
        query = {"dataset": dataset, "n": n, "format": "safetensors", **recipe}
        return tensors.loads(self.request("GET", "/data/slice", query).content)

    def work(self, lease: str) -> Slice:
        return tensors.loads(self.request("GET", "/round/work", {"lease": lease}).content)

    def model(self, name: str, version: int | None = None, file: str = "model.onnx") -> bytes:
        """One of a model's files, checked against its checksum."""
        query = {"name": name, "version": version, "file": file}
        response = self.request("GET", "/model/get-model", query)
        if hashlib.sha256(response.content).hexdigest() not in response.headers["ETag"]:
            raise MapfitError(f"{file} of {name} does not match its checksum")
        return response.content

    def request(
        self, method: str, path: str, query: dict[str, Any] | None = None, **body: Any
    ) -> httpx.Response:
        params = {key: value for key, value in (query or {}).items() if value is not None}
        deadline = time.monotonic() + self._patience
        pause = 0.2
        while True:
            try:
                response = self._http.request(method, path, params=params, **body)
            except httpx.TransportError as error:
                cause = str(error) or type(error).__name__
            else:
                self._has_connected = True
                if response.is_success:
                    return response
                is_json = response.headers.get("content-type") == "application/json"
                cause = response.json().get("detail") if is_json else response.reason_phrase
                if response.status_code not in BUSY:
                    raise Refused(response.status_code, cause)
            if not self._has_connected or time.monotonic() + pause > deadline:
                raise MapfitError(f"cannot reach the service at {self._http.base_url}: {cause}")
            time.sleep(pause)
            pause = min(2 * pause, 10)
