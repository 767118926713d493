import pytest
from forward_tools import add_events, add_health, make_certificates


@pytest.fixture(autouse=True)
def state(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    return tmp_path / "state/canwarden"


@pytest.fixture(scope="session")
def keys(tmp_path_factory):
    return make_certificates(tmp_path_factory.mktemp("keys"))


@pytest.fixture
def trips(tmp_path):
    """Two trips, with events 0 to 4 and a health line each."""
    root = tmp_path / "trips"
    for trip, events in ((1, range(3)), (2, range(3, 5))):
        add_events(root, trip, events, vehicle="car-7")
        add_health(root, trip, [1], vehicle="car-7")
    return root
