"""Passwords stay out of sight, and prefixes keep installations apart."""

from itertools import combinations
from types import SimpleNamespace

import pytest
from redis.crc import key_slot

from eddyrec import Settings
from eddyrec.config import find_system, read_settings
from eddyrec.errors import InputError
from eddyrec.local import system
from eddyrec.local.workers import worker
from eddyrec.roles import Role
from eddyrec.state.keys import Keys
from eddyrec.streams.topics import Topics

LOGIN = {"username": "u", "password": "s3cret", "cert_file": "client.pem", "key_password": "s3cret too"}


def test_passwords_reach_a_worker_on_its_input_alone(tmp_path):
    settings = Settings(kafka_security=LOGIN, redis="rediss://u:s3cret@host")
    child = worker("route", settings, tmp_path)
    assert Settings.model_validate_json(child.stdin) == settings
    assert "s3cret" not in f"{settings} {settings!r} {child} {settings.model_dump_json(exclude={'redis'})}"


@pytest.mark.parametrize("password", ["0123", "true", '{"a": 1}', "[x"])
def test_a_password_from_the_environment_joins_the_file_as_it_is(tmp_path, monkeypatch, password):
    (file := tmp_path / "settings.toml").write_text('[kafka_security]\nusername = "u"')
    monkeypatch.setenv("EDDYREC_KAFKA_SECURITY__PASSWORD", password)
    options = read_settings(file).kafka_options()
    assert (options["sasl_plain_password"], options["security_protocol"]) == (password, "SASL_SSL")


@pytest.mark.parametrize(
    ("security", "message"),
    [
        ({"password": "s3cret"}, "go together"),
        ({"mechanism": "SCRAM-SHA-256"}, "needs a username"),
        ({"key_password": "s3cret"}, "need cert_file"),
        ({"tls": False, "ca_file": "ca.pem"}, "need TLS"),
        ({"ca_file": "missing.pem"}, r"ca_file, missing\.pem"),
        ({"username": "u", "pasword": "s3cret"}, "pasword"),
    ],
)
def test_a_setting_that_cannot_work_is_refused(security, message):
    with pytest.raises(InputError, match=message) as caught:
        read_settings(base={"kafka_security": security}).kafka_options()
    assert "s3cret" not in str(caught.value)


def test_a_local_system_neither_uses_nor_stores_the_login(tmp_path, monkeypatch):
    servers = SimpleNamespace(kafka="127.0.0.1:1", redis="redis://127.0.0.1:2/0", wait=lambda: None)
    monkeypatch.setattr(system, "Servers", lambda *_: servers)
    monkeypatch.setattr(system, "start_workers", lambda *_: None)
    monkeypatch.setenv("EDDYREC_KAFKA_SECURITY__TLS", "true")
    with system.running(tmp_path, Settings(kafka_security=LOGIN, redis="redis://u:s3cret@host")) as (_, settings):
        assert "s3cret" not in (tmp_path / "endpoints.json").read_text()
        assert {own.kafka_options()["security_protocol"] for own in (settings, find_system(tmp_path))} == {"PLAINTEXT"}


def test_no_prefix_can_spell_the_names_of_another():
    def names(prefix):
        return {*Topics(Settings(prefix=prefix)).layout, *(f"{prefix}-{role}" for role in Role)}

    # A name could only be another's if that one's prefix were a start of it.
    prefixes = {name[:end] for name in names("a") for end in range(1, len(name) + 1)} | {"a.b", "a_b", "a-b"}
    assert not any(one & other for one, other in combinations(map(names, prefixes), 2))
    keys = Keys("a")
    some = [keys.meta, keys.hidden, keys.recs(":"), keys.ticket("{"), keys.route("t", 0), keys.catalogue("head")]
    assert {key.partition(":")[0] for key in [*some, keys.shard(0, "head"), keys.model("head")]} == {"a"}
    for prefix in ("a:recs", "{a}", "a*"):
        with pytest.raises(InputError, match="prefix"):
            read_settings(base={"prefix": prefix})


def test_the_catalogue_and_the_hidden_set_share_a_slot():
    keys = Keys("a.b")
    assert key_slot(keys.hidden.encode()) == key_slot(keys.catalogue("head").encode())
