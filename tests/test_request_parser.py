from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from minga.protocol.request import Demand, MalformedRequestError
from minga.protocol.request_parser import parse_request
from minga.protocol.resources import Resource
from minga.protocol.sections import MAX_RESULTS
from minga.units import GB

CAPTURES = Path(__file__).parent / "captures"


def capture(name):
    return (CAPTURES / f"request_{name}.xml").read_bytes()


BASE = capture("7.20_work_request")


def result(name, log, status=0):
    return (
        b"<result>\n    <name>%s</name>\n    <exit_status>%d</exit_status>\n    <state>5</state>\n"
        b"<stderr_out>\n<core_client_version>7.20.5</core_client_version>\n<![CDATA[\n"
        b"<stderr_txt>\n%s\n</stderr_txt>\n]]>\n</stderr_out>\n</result>\n" % (name, status, log)
    )


def holding(*parts, held=()):
    others = b"".join(b"<other_result>\n<name>%s</name>\n</other_result>\n" % name for name in held)
    start = BASE[: BASE.index(b"<app_versions>")]
    return (
        start
        + b"".join(parts)
        + b"<other_results>\n%s</other_results>\n</scheduler_request>\n" % others
    )


def with_value(tag, value, body=BASE):
    start = body.index(b"<%s>" % tag) + len(tag) + 2
    return body[:start] + value + body[body.index(b"</%s>" % tag, start) :]


def test_a_gpu_host_is_read_whole():
    request = parse_request(capture("7.20_gpu_report_and_in_progress"))
    assert (request.host_id, request.seqno, request.held) == (2, 0, {"gpu3_0"})
    assert request.refuses_work
    assert request.lists_every_task
    nvidia, amd = request.profile.gpus
    assert (nvidia.cuda_version, nvidia.compute_capability, nvidia.opencl.version) == (
        12040,
        806,
        300,
    )
    assert (amd.resource, amd.cuda_version, amd.opencl.version) == (Resource.AMD, 0, 200)
    assert request.profile.usable_memory == 25273532416 * 0.9
    assert request.availability.usable_disk == 78657155072 - 0.1 * GB
    first = request.reports[0]
    assert (first.name, first.is_success, first.elapsed_time) == ("gpu2_0", True, 14.026658)
    assert (first.peak_working_set, first.peak_swap, first.peak_disk) == (9134080, 14737408, 19101)
    assert first.outputs == [("gpu2_0_r1561711490_0", "36403f7130549f00a8d34d97826a6dfd")]


def test_each_resource_has_its_own_demand():
    demands = parse_request(capture("8.3_gpu_first_contact")).demands
    assert demands == dict.fromkeys([Resource.NVIDIA, Resource.AMD, Resource.CPU], Demand(1, 0, 0))


def test_cards_that_are_only_declared_ask_for_nothing():
    request = parse_request(capture("7.20_gpu_from_cc_config"))
    assert request.profile.gpus == []
    assert set(request.demands) <= {Resource.CPU}


def test_success_needs_both_state_and_status():
    reports = {r.name: r for r in parse_request(capture("7.20_report_mixed_errors")).reports}
    assert len(reports) == 11
    assert (reports["toolarge_0"].exit_status, reports["toolarge_0"].is_success) == (0, False)
    assert reports["short_0"].is_success
    assert "failing on purpose: a < b && c ]]> é" in reports["fail_0"].stderr
    assert "process exited with code 3" in reports["fail_0"].stderr


def test_the_disk_allowance_is_the_least_of_three():
    body = BASE
    for tag, value in {
        b"d_total": 100 * GB,
        b"d_free": 30 * GB,
        b"d_boinc_used_total": 8 * GB,
        b"disk_max_used_pct": 50,
        b"disk_max_used_gb": 10,
        b"disk_min_free_gb": 1,
    }.items():
        body = with_value(tag, b"%d" % value, body)
    assert parse_request(body).availability.usable_disk == 2 * GB


@pytest.mark.parametrize(
    ("raw", "read"),
    [
        (b"A&B", "A&B"),
        (b"a<b>c", "a<b>c"),
        (b"caf\xe9", "caf\\xe9"),
        ("café".encode(), "café"),
        (b"a\x1b\x00b", "ab"),
        (b"two\nlines &#0; &nbsp;", "two\nlines &#0; &nbsp;"),
        (b"<result><name>x", "<result><name>x"),
    ],
)
def test_a_raw_host_name_stays_text(raw, read):
    request = parse_request(with_value(b"domain_name", raw, holding(result(b"a", b""))))
    assert request.profile.name == read
    assert [report.name for report in request.reports] == ["a"]


def test_text_escaped_byte_by_byte_is_rebuilt():
    body = with_value(b"os_name", b"&#208;&#175; &amp; &#195;")
    assert parse_request(body).profile.os_name == "Я & \\xc3"


@pytest.mark.parametrize("raw", [b"nan", b"-nan", b"inf", b"-nan(ind)", b"1.#INF00", b"", b"-5"])
def test_an_unreadable_number_is_missing(raw):
    body = with_value(b"final_peak_swap_size", raw, capture("7.20_report_success"))
    request = parse_request(with_value(b"p_fpops", raw, with_value(b"on_frac", raw, body)))
    assert (request.profile.cpu_flops, request.availability.on_frac) == (0, 1)
    assert request.reports[0].peak_swap == 0


def test_pasted_text_is_passed_over():
    junk = b"\x01 & <a> </b> \xff\n"
    body = holding(
        result(b"a", b""),
        b"<msg_from_host>\n%s%s</msg_from_host>\n" % (junk, b"</stderr_out></result>"),
        b"<job_log>\n%s</job_log>\n<time_stats_log>\n%s</time_stats_log>\n" % (junk, junk),
        held=[b"b"],
    )
    end, working = b"</scheduler_request>", b"</working_global_preferences>\n"
    body = body.replace(end, b"<client_opaque>\n<![CDATA[\n%s]]>\n</client_opaque>\n" % junk + end)
    body = body.replace(working, working + b"<global_preferences>%s</global_preferences>\n" % junk)
    request = parse_request(body)
    assert ([r.name for r in request.reports], request.held) == (["a"], {"b"})
    assert request.has_trickles


def test_a_result_inside_a_trickle_is_no_report():
    body = holding(b"<msg_from_host>\n%s</msg_from_host>\n" % result(b"a", b""))
    assert parse_request(body).reports == []


def test_a_log_that_the_client_cut_short_ends_its_result():
    cut = result(b"a", b"x" * 65_600).replace(b"\n</stderr_txt>", b"&#19")
    assert [r.name for r in parse_request(holding(cut, result(b"b", b""))).reports] == ["a", "b"]


def test_a_broken_result_costs_only_itself():
    broken = result(b"a", b"").replace(b"<state>5</state>", b"<state>5</stat>")
    request = parse_request(holding(broken, result(b"b", b"")))
    assert [report.name for report in request.reports] == ["b"]
    assert not request.lists_every_task


def test_a_flood_of_results_is_read_in_parts():
    request = parse_request(holding(*(result(b"r%d" % n, b"") for n in range(MAX_RESULTS + 5))))
    assert len(request.reports) == MAX_RESULTS
    assert not request.lists_every_task


FRAGMENTS = st.sampled_from(
    [
        *(b"]]>", b"\n", b"\x00", b"\x1b[0m", b"\xff\xfe", b"&", b"&#195;", b"<![CDATA[", b"<!--"),
        *(b"<stderr_out>", b"</stderr_out>", b"<stderr_txt>", b"</stderr_txt>", b"<result>"),
        *(b"</result>", b"<exit_status>7</exit_status>", b"<name>b</name>", b"<state>3</state>"),
        *(b"<msg_from_host>", b"</msg_from_host>", b"<job_log>", b"</job_log>", b"<other_results>"),
        *(
            b"</client_opaque>",
            b"</scheduler_request>",
            b"<scheduler_request>",
            b"<hostid>9</hostid>",
        ),
        b"\n]]>\n</stderr_out>\n</result>\n",
        b"\n</stderr_txt>\n]]>\n</stderr_out>\n</result>\n",
        *(result(name, b"forged", status=7) for name in (b"a", b"b", b"c", b"held")),
        *(result(name, b"", status=7).partition(b"</stderr_txt>")[0] for name in (b"b", b"held")),
    ]
)
LOGS = st.lists(FRAGMENTS | st.binary(max_size=4), max_size=12).map(b"".join)


@given(st.tuples(LOGS, LOGS, LOGS))
def test_no_log_blocks_a_report_or_changes_an_outcome(logs):
    """A client repeats what is not acknowledged, so every call must get at least one through."""
    unacknowledged = dict(zip(["a", "b", "c"], logs, strict=True))
    while unacknowledged:
        results = [result(name.encode(), log) for name, log in unacknowledged.items()]
        request = parse_request(holding(*results, held=[b"held"]))
        assert (request.held, request.host_id) == ({"held"}, parse_request(BASE).host_id)
        names = [report.name for report in request.reports]
        assert "held" not in names
        assert names[0] == next(iter(unacknowledged))
        assert unacknowledged.keys() <= set(names) or not request.lists_every_task
        for report in request.reports:
            assert "\0" not in report.stderr
            if unacknowledged.pop(report.name, None) is not None:
                assert report.is_success


@pytest.mark.parametrize(
    "log",
    [
        b"</stderr_out><exit_status>7</exit_status>",
        b"]]>\n</stderr_out>\n</result>\n<result>\n<name>b</name>\n<exit_status>7</exit_status>",
        b"\x1b <unknown> <lambda> <module>",
        result(b"b", b"", status=7),
    ],
)
def test_a_log_with_forged_tags_is_kept_whole_and_delays_nothing(log):
    first, second = parse_request(holding(result(b"a", log), result(b"b", b"fine"))).reports
    assert (first.stderr, first.is_success) == (log.decode().strip("\n"), True)
    assert (second.stderr, second.is_success) == ("fine", True)


@given(st.integers(0, len(capture("7.20_report_success")) - 3))
def test_every_truncation_is_refused(length):
    with pytest.raises(MalformedRequestError):
        parse_request(capture("7.20_report_success")[:length])


def test_a_request_cut_at_a_forged_ending_is_refused():
    body = holding(result(b"a", b"</scheduler_request>"))
    with pytest.raises(MalformedRequestError):
        parse_request(body[: body.index(b"\n</stderr_txt>")])


def test_entities_are_never_expanded():
    doctype = b'<!DOCTYPE r [<!ENTITY x SYSTEM "file:///etc/hostname">]>\n'
    assert parse_request(doctype + with_value(b"domain_name", b"&x;")).profile.name == "&x;"


def test_deep_nesting_is_refused():
    with pytest.raises(MalformedRequestError):
        parse_request(holding(b"<a>\n" * 5000 + b"</a>\n" * 5000))


@given(st.data())
def test_damage_is_read_or_refused_but_never_crashes(data):
    body = bytearray(capture("7.20_gpu_report_and_in_progress"))
    for _ in range(3):
        at = data.draw(st.integers(0, len(body)))
        body[at : at + data.draw(st.integers(0, 30))] = data.draw(FRAGMENTS | st.binary(max_size=8))
    try:
        assert parse_request(bytes(body)).profile.usable_cpus >= 1
    except MalformedRequestError as error:
        assert str(error)
