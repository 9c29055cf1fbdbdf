import pytest

from minga import MingaError
from minga.settings import make_settings


def settings(**values):
    return make_settings({"name": "x", "url": "http://127.0.0.1:8123"} | values, "minga.toml")


@pytest.mark.parametrize(
    ("url", "canonical", "listen", "local"),
    [
        ("http://127.0.0.1:8123", "http://127.0.0.1:8123/", "127.0.0.1", "http://127.0.0.1:8123/"),
        ("HTTP://Example.org//A", "http://example.org/a/", "0.0.0.0", "http://127.0.0.1:80/a/"),
        ("https://example.org", "https://example.org/", "127.0.0.1", "http://127.0.0.1:8000/"),
    ],
)
def test_the_url_decides_where_the_server_listens(url, canonical, listen, local):
    made = settings(url=url)
    assert (made.url, made.listen_address[0], made.local_url) == (canonical, listen, local)


def test_the_environment_overrides_single_keys(monkeypatch):
    monkeypatch.setenv("MINGA_LIMITS__GPU_IN_PROGRESS", "3")
    limits = settings(limits={"gpu_in_progress": 1, "daily_quota": 7}).limits
    assert (limits.gpu_in_progress, limits.daily_quota, limits.request_interval) == (3, 7, 6)


@pytest.mark.parametrize(
    ("values", "said"),
    [
        ({"url": "example.org"}, "has no scheme"),
        ({"url": "http://localhost:8000/"}, "use 127.0.0.1"),
        ({"url": "http://example.org/?a&b"}, "only a host, a port and a plain path"),
        ({"name": "R&D"}, "cannot store"),
        ({"listen": "8000"}, "not a host and a port"),
        ({"limits": {"gpu_in_progres": 1}}, "unknown key 'limits.gpu_in_progres'"),
        ({"limits": {"daily_quota": -1}}, "limits.daily_quota"),
        ({"colour": "red"}, "unknown key 'colour'"),
    ],
)
def test_a_bad_setting_is_named(values, said):
    with pytest.raises(MingaError, match=said):
        settings(**values)
