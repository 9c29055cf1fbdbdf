"""The stock client and the SDK, through nginx with TLS as `deploy/nginx.conf` sets it up."""

import json
import shutil
import subprocess

from bench.neighbours import NGINX, eventually, free_port, nginx_command, running
from tests.support.processes import Commands, require
from tests.support.server import LARGE, write_app


def test_a_batch_is_computed_through_a_proxy(world, tmp_path):
    require(NGINX and shutil.which("openssl"), "needs sudo apt-get install nginx-light openssl")
    port, behind, proxy = free_port(), free_port(), tmp_path / "nginx"
    nginx, certificate = nginx_command(proxy, port, [behind], has_tls=True), proxy / "fullchain.pem"
    make = "openssl req -x509 -newkey rsa:2048 -nodes -keyout privkey.pem -out fullchain.pem "
    make += "-days 1 -subj /CN=127.0.0.1 -addext subjectAltName=IP:127.0.0.1"
    subprocess.run(make.split(), cwd=proxy, check=True, capture_output=True)
    world = world(
        url=f"https://127.0.0.1:{port}/gaps/",
        MINGA_LISTEN=f"127.0.0.1:{behind}",
        MINGA_TRUSTED_PROXIES='["127.0.0.1"]',
    )
    afar = Commands(
        tmp_path / "nowhere",
        world.prefix,
        MINGA_URL=world.url,
        MINGA_TOKEN=(world.minga.folder / "keys/admin.token").read_text(),
        SSL_CERT_FILE=str(certificate),
    )
    (tmp_path / "text").write_bytes(LARGE * 50)
    with running([*world.prefix, *nginx]):
        world.minga("app", "add", write_app(tmp_path / "app", toml="quorum = 1"))
        stranger = Commands(afar.folder, world.prefix, MINGA_URL=world.url, MINGA_TOKEN="any")
        assert "name that one's certificate in SSL_CERT_FILE" in stranger.error("status")
        admin = Commands(world.minga.folder, world.prefix, SSL_CERT_FILE=str(certificate))
        checks = json.loads(admin.attempt("doctor", "--json").stdout)["checks"]
        assert not any("CERTIFICATE" in str(check) for check in checks)
        afar("submit", "upper", tmp_path / "text", "--batch", "b")
        client = world.client("ann")
        shutil.copy(certificate, client.folder / "ca-bundle.crt")
        client.sign_up_and_attach("ann")
        eventually(lambda: afar.json("status", "b")["jobs"]["done"], 90, every=2)
        afar("fetch", "b", tmp_path / "results")
    assert (tmp_path / "results/text/out").read_bytes() == LARGE.upper() * 50
    logged = (proxy / "minga.log").read_text()
    assert "create_account.php" in logged and "passwd_hash" not in logged
