import pytest

from trackpolicy.common.errors import InputError
from trackpolicy.policy.remote import server


@pytest.fixture
def bound(monkeypatch):
    """The addresses that would be listened on. Nothing is."""
    addresses = []
    monkeypatch.setattr(server, "serve", lambda _, host, *a, **k: addresses.append(host))
    return addresses


@pytest.mark.parametrize("host", ["0.0.0.0", "", "0", "::", "192.0.2.1"])
@pytest.mark.parametrize("key", [None, ""])
def test_no_other_machine_is_served_without_a_key(bound, host, key):
    with pytest.raises(InputError, match="Set TRACKPOLICY_API_KEY"):
        server.open_server(object, host, 0, key)
    assert bound == []


def test_loopback_needs_no_key_and_a_key_opens_any_address(bound):
    for host, key in (("localhost", None), ("::1", None), ("0.0.0.0", "secret")):
        server.open_server(object, host, 0, key)
    assert bound == ["127.0.0.1", "::1", "0.0.0.0"]
