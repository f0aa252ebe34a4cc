import os
import re
import socket
from pathlib import Path

import httpx
import jwt
import pytest
import schemathesis
import trustme
from hypothesis import HealthCheck, given, settings

from cluster.service import Service
from mapfit.core.errors import MapfitError
from mapfit.service.access import ROLES, Tokens
from mapfit.service.client import Client
from tests.service.conftest import SHOP, added, only_sqlite, refusal, trained
from tests.service.test_models import publish

pytestmark = only_sqlite
MORE_THAN_READING = {
    "trainer": "save-model create-ensemble lease work submit",
    "admin": "add-dataset remove-dataset remove-model start stop create token/list revoke",
}


def status(service, method, path, token=None):
    headers = {"Authorization": f"Bearer {token}"} if token else {}
    return httpx.request(method, service.address + path, headers=headers).status_code


def test_every_endpoint_needs_its_role(service):
    paths = httpx.get(f"{service.address}/openapi.json").json()["paths"]
    assert len(paths) == 21
    for path, (method,) in paths.items():
        ends = {role: tuple(words.split()) for role, words in MORE_THAN_READING.items()}
        needed = next((role for role in ends if path.endswith(ends[role])), "reader")
        assert status(service, method, path) in (401, 429)
        allowed = [status(service, method, path, service.token(role)) != 403 for role in ROLES]
        assert allowed == [place >= ROLES.index(needed) for place in range(3)], path


def test_tokens_expire_are_revoked_and_cannot_be_forged(service, cli, tmp_path):
    def answer(token):
        with Client(service.address, token, patience=0) as client:
            return client.get("/token/whoami")

    place = ("--store", service.store)
    token = cli("token", *place, "--role", "trainer", "--name", "Pixel").out.strip()
    assert answer(token)["role"] == "trainer" and "Pixel" in cli("token", *place, "--list").out
    claims = jwt.decode(token, options={"verify_signature": False})
    stranger = cli("token", "--store", tmp_path / "other", "--role", "admin").out.strip()
    for forged in (jwt.encode(claims, None, "none"), jwt.encode(claims, "x" * 64), stranger):
        assert refusal(answer, forged)[0] == 401
    assert "expired" in refusal(answer, Tokens(service.home).issue("admin", -1)[0])[1]
    assert cli("token", *place, "--revoke", token).status == 0
    assert "revoked" in refusal(answer, token)[1]
    drawn = cli("token", *place, "--role", "reader", "--qr", "https://example.test")
    assert f"https://example.test/#token={drawn.out.strip()}" in drawn.err and "█" in drawn.err


def test_nothing_outside_the_store_or_private_is_reached(service, admin, tmp_path):
    (tmp_path / "rows.csv").write_text(SHOP.rename(columns={"bought": "label"}).to_csv(index=False))
    publish(tmp_path / "model")
    for link, target in (
        ("out", tmp_path),
        ("own", service.home.path),
        ("linked", tmp_path / "model"),
    ):
        Path(service.store, link).symlink_to(target)
    around = os.path.relpath(tmp_path, service.store)
    for folder in (around, str(tmp_path), f"file://{tmp_path}", "out", "ou*"):
        query = {"name": "stolen", "path": f"{folder}/rows.csv"}
        assert refusal(admin.request, "POST", "/data/add-dataset", query)[0] == 403
        assert refusal(admin.model, f"{folder}/model")[0] == 404
    for path in (".service/secret", "own/secret"):
        assert (
            refusal(admin.request, "POST", "/data/add-dataset", {"name": "x", "path": path})[0]
            == 403
        )
    assert refusal(admin.model, "linked")[0] == refusal(admin.model, ".service")[0] == 404
    assert (
        status(service, "GET", "/%2e%2e/access.py")
        == status(service, "GET", "/.service/secret")
        == 404
    )
    assert (service.home.path / "secret").stat().st_mode & 0o077 == 0


def test_a_body_past_the_limit_is_refused_before_it_is_sent(service, admin, shop):
    with socket.create_connection(("127.0.0.1", service.port), timeout=20) as connection:
        head = f"Authorization: Bearer {service.token()}\r\nContent-Length: {10**9}"
        connection.sendall(f"POST /model/save-model HTTP/1.1\r\nHost: x\r\n{head}\r\n\r\n".encode())
        assert connection.recv(100).startswith(b"HTTP/1.1 413")
    assert refusal(admin.request, "POST", "/round/lease", content=iter([b"{}"]))[0] == 411
    assert "at most" in refusal(admin.slice, shop, 5, step="bins:n_bins=99999999")[1]


def test_tls_and_the_rate_limit(service, tmp_path, cli):
    authority = trustme.CA()
    issued, (ca, cert, key) = authority.issue_cert("127.0.0.1"), (tmp_path / name for name in "ack")
    authority.cert_pem.write_to_path(ca)
    issued.cert_chain_pems[0].write_to_path(cert)
    issued.private_key_pem.write_to_path(key)
    with Service(tmp_path, "--tls-cert", cert, "--tls-key", key, "--rate", 3) as secure:
        with secure.client() as wary, pytest.raises(MapfitError, match="CERTIFICATE"):
            wary.get("/token/whoami")
        with secure.client(ca=ca) as greedy, secure.client(ca=ca) as other:
            assert [greedy.get("/data/list-dataset") for _ in range(3)] == [[]] * 3
            with pytest.raises(MapfitError, match="3 requests a minute"):
                greedy.get("/data/list-dataset")
            assert other.get("/data/list-dataset") == []
        assert "another mapfit serve" in cli("serve", "--store", secure.store, "--port", 0).refusal
    assert service.address.startswith("http://127.0.0.1:")


def test_the_pages_name_no_other_host(service):
    for page in ("/", "/docs"):
        text = httpx.get(service.address + page).text
        assert "mapfit" in text and not re.search(r"""["'](https?:)?//""", text)
    assert "default-src 'self'" in httpx.get(service.address).headers["Content-Security-Policy"]


def test_without_the_app_it_says_how_to_build_it(service, monkeypatch, tmp_path):
    from starlette.testclient import TestClient

    from mapfit.service import app

    monkeypatch.setattr(app, "WEB", tmp_path)
    client = TestClient(app.create(None))
    assert "make web" in client.get("/").text and client.get("/openapi.json").is_success


def test_schemathesis_finds_no_server_error(service, tmp_path):
    """Half the requests name things that exist, so that they get past the first check."""
    with Service(tmp_path, "--rate", 10**6) as own, own.client() as admin:
        name = added(own)
        upload = trained(admin, name)
        stored = admin.post("/model/save-model", **upload)
        admin.post("/round/start", dataset=name)
        known = {**upload, "training": 1, "name": stored["name"], "version": 1}
        known["lease"] = admin.post("/round/lease", training=1, device="d")["lease"]
        headers, statuses = {"Authorization": f"Bearer {own.token()}"}, []

        def check(case):
            for part in (case.query, case.body):
                if isinstance(part, dict) and len(statuses) % 2:
                    part.update({key: known[key] for key in part.keys() & known.keys()})
            response = case.call(headers=headers)
            statuses.append(response.status_code)
            assert response.status_code < 500, own.log.read_text()

        schema = schemathesis.openapi.from_url(f"{own.address}/openapi.json")
        operations = [result.ok() for result in schema.get_all_operations()]
        quick = settings(
            max_examples=20, phases=["generate"], suppress_health_check=list(HealthCheck)
        )
        for operation in sorted(operations, key=lambda one: one.method.lower() == "delete"):
            for mode in schemathesis.GenerationMode:
                if mode.is_positive or operation.query or operation.body:
                    quick(
                        given(operation.as_strategy(generation_mode=mode))(lambda case: check(case))
                    )()
    assert {200, 201, 404, 422} <= set(statuses) and "Traceback" not in own.log.read_text()
