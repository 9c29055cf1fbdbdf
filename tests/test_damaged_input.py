"""Each parser reads damaged input, or refuses it with its own error. Nothing else comes out."""

import gzip
import re
from base64 import b64encode
from contextlib import suppress
from hashlib import sha256
from io import BytesIO
from pathlib import Path
from random import Random

import pytest

from minga import MingaError
from minga.apps import plan_classes
from minga.apps.folder import read_app
from minga.apps.plan_classes.compiled import Hardware, PlanClass
from minga.apps.plan_classes.files import read_plan_classes
from minga.apps.version_xml import read_options
from minga.boinc.importing.config import read_config
from minga.boinc.importing.daemons import read_daemons
from minga.hooks import validators
from minga.hooks.result import Result
from minga.launcher.launch import pack
from minga.protocol.hand_written import read_section
from minga.protocol.preferences import parse_computing_preferences, parse_project_preferences
from minga.protocol.request import MalformedRequestError
from minga.protocol.request_parser import parse_request
from minga.protocol.upload import UploadHead, parse_upload
from tests.support.boinc_files import AUXILIARY, CONFIG, KEY, VERSION, project_with
from tests.support.planning import profile
from tests.support.server import LINUX

ROUNDS = 100
VALUES = [
    *b"0 -1 0.5 1e308 1e-320 1e999 nan x .. / a/ [ ( ' \" a{9999999999} [[:x:]] & &#0; &x;".split(),
    *(b"", b"9" * 5000, b"\0", b"\xff", "²".encode(), b"<a/>", b"<?a?>", b"<![CDATA[", b"<!--"),
]
LEAF = re.compile(rb"<(\w+)>([^<]*)</\1>|<\w+/>")


def damaged(whole, rounds=ROUNDS):
    """Most changes keep the XML well-formed, so that they reach what reads the values."""
    chance = Random(whole)
    for _ in range(rounds):
        body = bytearray(whole)
        for _ in range(chance.randint(1, 3)):
            leaves, kind = list(LEAF.finditer(bytes(body))), chance.random()
            if not leaves or kind < 0.15:
                at = chance.randint(0, len(body))
                body[at : at + chance.randint(0, 20)] = chance.choice(VALUES)
            elif (leaf := chance.choice(leaves))[1] and kind < 0.7:
                body[slice(*leaf.span(2))] = chance.choice(VALUES)
            else:
                body[slice(*leaf.span())] = chance.choice([b"", leaf[0] + chance.choice(leaves)[0]])
        yield bytes(body)


def read_all(read, bodies, error=MingaError):
    """Some must be read and some refused, or the damage would prove little."""
    outcomes = set()
    for body in bodies:
        try:
            read(body)
            outcomes.add("read")
        except error:
            outcomes.add("refused")
        except Exception as crash:
            crash.add_note(f"from {body!r}")
            raise
    assert outcomes == {"read", "refused"}


def test_scheduler_requests():
    captures = sorted((Path(__file__).parent / "captures").glob("request_*.xml"))
    bodies = (body for path in captures for body in damaged(path.read_bytes(), ROUNDS // 10))
    read_all(parse_request, bodies, MalformedRequestError)


UPLOAD = b"""<data_server_request>
<file_upload><file_info><name>a_j1_0_r0123456789ab_0</name>
<xml_signature>ticket</xml_signature><max_nbytes>100</max_nbytes></file_info>
<nbytes>5</nbytes><md5_cksum>5d41402abc4b2a76b9719d911017c592</md5_cksum><offset>0</offset>
<data>
hello"""


def test_upload_heads():
    def read(body):
        if (parsed := parse_upload(body)) and isinstance(head := parsed[0], UploadHead):
            assert 0 <= head.offset <= head.size
            assert body.endswith(parsed[1])

    read_all(read, damaged(UPLOAD), MalformedRequestError)


PREFERENCES = b"""<preferences>
<resource_share>50</resource_share>
<no_cuda/>
<max_cpus>2</max_cpus>
<day_prefs><day_of_week>1</day_of_week><start_hour>9</start_hour></day_prefs>
<venue name="home"><project_specific><app_id>1</app_id><color>red</color></project_specific></venue>
</preferences>"""


def test_preferences():
    def read(body):
        parse_project_preferences(text := body.decode(errors="replace"), {1: "a"})
        parse_computing_preferences(text)

    read_all(read, damaged(PREFERENCES), MalformedRequestError)


@pytest.mark.parametrize(
    "name", ["templates/seeds_in", "templates/seeds_out", f"apps/seeds/1.2/{LINUX}/version.xml"]
)
def test_the_boinc_files_of_an_app(tmp_path, name):
    folder, path = project_with(tmp_path), tmp_path / name

    def read(body):
        path.write_bytes(body)
        read_app(folder, KEY)

    read_all(read, damaged(path.read_bytes(), ROUNDS // 2))


@pytest.mark.parametrize(
    "key", ["name", "job", "credit", "validator", "validator.ignore", "outputs", "gzipped"]
)
def test_an_app_toml_beside_templates(tmp_path, key):
    folder = project_with(tmp_path)
    for value in ("3", '"x"', "[3]", "[[]]", "{a = 1}"):
        lines = {"name": '"seeds"', key: value}
        (folder / "app.toml").write_text("\n".join(map(" = ".join, lines.items())))
        with suppress(MingaError):
            read_app(folder, KEY)


def test_the_options_of_an_imported_version():
    read_all(
        lambda body: read_options(read_section(body, "stored", "version", [])),
        [*damaged(VERSION.encode()), b"<file_prefix>a b</file_prefix>"],
    )


@pytest.mark.parametrize("name", ["config.xml", "config_aux.xml"])
def test_configurations(tmp_path, name):
    (tmp_path / "config.xml").write_text(CONFIG)
    (tmp_path / "config_aux.xml").write_text(AUXILIARY)

    def read(body):
        (tmp_path / name).write_bytes(body)
        read_daemons((config := read_config(tmp_path, [])).whole, Path("/bin"))
        config.settings()

    read_all(read, damaged((tmp_path / name).read_bytes()))


OWN_CLASS = b"""<plan_class><name>own</name><os_regex>Linux</os_regex><min_ncpus>1</min_ncpus>
<max_threads>4</max_threads><mem_usage_per_cpu_mb>100</mem_usage_per_cpu_mb></plan_class>"""
OWN_GPU_CLASS = b"""<plan_class><name>own</name><gpu_type>nvidia</gpu_type><ngpus>-1</ngpus>
<gpu_ram_used_mb>100</gpu_ram_used_mb><cpu_frac>0.2</cpu_frac></plan_class>"""


def test_plan_classes_that_are_read_can_judge_a_host(tmp_path):
    path, facts = tmp_path / "classes.xml", profile(cards={"nvidia": 1, "amd": 1})

    def read(body):
        path.write_bytes(body)
        for spec in read_plan_classes(path):
            plan_class = PlanClass(spec)
            host = Hardware(facts, facts.gpu(spec.resource), 8, 4e9, 1, {})
            assert plan_class.lack(host) or plan_class.usage(host).flops > 0

    built_in = Path(plan_classes.__file__).with_name("built_in.xml").read_bytes()
    classes = re.findall(rb"(?s)<plan_class>.*?</plan_class>", built_in)
    read_all(read, (body for whole in classes for body in damaged(whole, ROUNDS // 10)))
    read_all(read, [*damaged(OWN_CLASS), *damaged(OWN_GPU_CLASS)])
    extremes = (b"Linux", b"a{9999999999}"), (b">100<", b">1e-320<")
    read_all(read, (OWN_CLASS.replace(*change) for change in extremes))


def packed_folder(tmp_path):
    (tmp_path / "out/é").mkdir(parents=True)
    (tmp_path / "out/é/a").write_text("1 2")
    pack(tmp_path / "out", archive := BytesIO())
    return archive.getvalue()


@pytest.mark.parametrize(("kind", "name"), [("numeric", "out/"), ("gzip", "out")])
def test_a_damaged_output_gets_a_verdict(tmp_path, kind, name):
    """A validator that failed instead would set the job aside, on one host's word."""
    whole = packed_folder(tmp_path) if name == "out/" else gzip.compress(b"1 2" * 9, mtime=0)
    settings = {"kind": kind, "check": None, "ignore": [], "max_unpacked": None}
    facts = dict.fromkeys(["name", "batch", "state", "failure", "args", "task", "stderr", "ids"])
    facts |= {"elapsed_time": 0, "cpu_time": 0, "inputs": {}}
    verdicts = set()
    for at in range(len(whole)):
        for bits in (0x01, 0x20, 0xFF):
            body = whole[:at] + bytes([whole[at] ^ bits]) + whole[at + 1 :]
            (path := tmp_path / "blob").write_bytes(body)
            for place in ((str(path), None), (None, b64encode(body).decode())):
                file = 0, sha256(body).hexdigest(), len(body), *place
                result = Result(facts | {"outputs": {name: file}}, tmp_path)
                verdicts.add(validators.check(settings, result))
    assert verdicts == {"good", "bad"}
