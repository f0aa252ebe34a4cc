import itertools

import pytest

from cluster.service import Service, mariadb
from mapfit.service import device
from mapfit.service.client import Refused
from mapfit.service.messages import Settings
from tests import samples

SHOP = samples.table(2_500)
_numbers = itertools.count()


def _running(folder, *options):
    with Service(folder, "--rate", 10**6, *options) as service:
        yield service
    assert "Traceback" not in service.log.read_text(), service.log.read_text()


@pytest.fixture(scope="session")
def sqlite(tmp_path_factory):
    yield from _running(tmp_path_factory.mktemp("service"))


@pytest.fixture(scope="session")
def maria(tmp_path_factory, needs):
    needs("mariadb-install-db")
    with mariadb(folder := tmp_path_factory.mktemp("maria")) as url:
        yield from _running(folder, "--database", url)


@pytest.fixture(params=["sqlite", "maria"])
def service(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def admin(service):
    with service.client() as client:
        yield client


def added(service, frame=SHOP, **options):
    """The name of a new data set."""
    options = {"label": "bought", "ignore": "spent"} if frame is SHOP and not options else options
    return service.add(f"set {next(_numbers)}", frame.to_csv(index=False), **options)["name"]


@pytest.fixture
def shop(service):
    return added(service)


def trained(client, dataset, seed=0, rows=400, **recipe):
    """The request that uploads a small network."""
    taken = client.slice(dataset, rows, seed=seed, **recipe)
    return device.train(taken, Settings(hidden=[4], epochs=15, seed=seed), "tester")[0]


def refusal(call, /, *arguments, **options):
    with pytest.raises(Refused) as caught:
        call(*arguments, **options)
    return caught.value.status, str(caught.value)


only_sqlite = pytest.mark.parametrize("service", ["sqlite"], indirect=True)
