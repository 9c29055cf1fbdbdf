from datetime import UTC, datetime, timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from minga.credit.averages import FOR_HOST, Average, Credit
from minga.credit.claims import MAX_CREDIT, Claim, Effort, claim, job_credit, learn
from minga.credit.records import TrackRecord, daily_quota
from minga.credit.scales import VersionStats, new_scales, target_pfc
from tests.support.server import LINUX

NOON = datetime(2027, 1, 1, 12, tzinfo=UTC)
A = VersionStats(1, False, Average(300, 2))
B = VersionStats(2, False, Average(200, 3))
G = VersionStats(3, True, Average(1000, 20))
BARELY = VersionStats(4, False, Average(100, 4))


def effort(seconds, peak, estimate=1e13, **others):
    return Effort(
        **{"cpus": 1, "cpu_time": 0, "turnaround": 1e9} | others,
        estimate=estimate,
        peak_flops=peak,
        elapsed_time=seconds,
    )


@pytest.mark.parametrize(
    ("versions", "target", "scales"),
    [
        ([A, B, G], 2.4, {1: 1.2, 2: 0.8, 3: 0.12}),
        ([A, B], 2.4, {1: 1.2, 2: 0.8}),
        ([G], 2, {3: 0.1}),
        ([A, B, G, BARELY], 2.4, {1: 1.2, 2: 0.8, 3: 0.12, 4: 0.6}),
        ([A, VersionStats(3, True, Average(101, 1))], 1, {1: 0.5, 3: 1}),
    ],
)
def test_scales(versions, target, scales):
    assert target_pfc(versions) == pytest.approx(target)
    assert new_scales(versions, target) == pytest.approx(scales)


@pytest.mark.parametrize("versions", [[], [A], [A, BARELY]])
def test_one_cpu_version_has_nothing_to_be_scaled_against(versions):
    assert target_pfc(versions) is None


def test_the_scales_duty_writes_current_versions_only(start_server):
    server = start_server()
    server.add_app([f"1.0/{LINUX}", f"1.1/{LINUX}", "1.1/windows_x86_64", f"1.1/{LINUX}__cuda"])
    rows = {
        (100, LINUX, ""): (900, 50),
        (101, LINUX, ""): A.pfc,
        (101, "windows_x86_64", ""): B.pfc,
    }
    for key, (samples, mean) in (rows | {(101, LINUX, "cuda"): G.pfc}).items():
        server.sql(
            f"UPDATE versions SET pfc_samples = {samples}, pfc_mean = {mean} "
            f"WHERE (number, platform, plan_class) = {key}"
        )
    assert server.run("scales") == [3]
    scales = server.sql("SELECT pfc_scale FROM versions WHERE number > 0 ORDER BY pfc_mean")
    assert [scale for (scale,) in scales] == pytest.approx([1.2, 0.8, 0.12, 0])
    assert server.sql("SELECT min_avg_pfc FROM apps") == [(2.4,)]


def test_a_running_average_cuts_outliers_and_then_slows_down():
    average, means = Average(), []
    for sample in (2, 4, 100):
        means.append((average := average.add(sample, FOR_HOST)).mean)
    assert means == [2, 3, 12]
    assert Average(19, 2).add(3, FOR_HOST).mean == pytest.approx(2.01)


def test_recent_credit_halves_in_a_week():
    credit = Credit(0, 100, NOON)
    assert credit.add(300, NOON + timedelta(days=1)).recent == pytest.approx(118.855, abs=1e-3)
    assert credit.add(70, NOON).recent == pytest.approx(106.931, abs=1e-3)
    assert credit.recent_at(NOON + timedelta(days=14)) == 25


def test_a_cpu_and_a_gpu_claim_combine():
    on_cpu = claim(effort(5000, 4e9), VersionStats(1, False, A.pfc, 1.2), Average(10, 2.5), 2.4)
    on_gpu = claim(effort(250, 1e12), VersionStats(3, True, G.pfc, 0.12), Average(10, 20), 2.4)
    assert (on_cpu, on_gpu) == ((pytest.approx(1.92e13), True), (pytest.approx(3e13), True))
    assert job_credit([on_cpu, on_gpu], 2.4e13) == pytest.approx(55.983, abs=1e-3)
    assert job_credit([on_cpu, Claim(3e13, False)], 2.4e13) == pytest.approx(51.944, abs=1e-3)
    assert job_credit([on_cpu], 2.4e13) == pytest.approx(44.444, abs=1e-3)


def test_a_large_honest_anonymous_claim_is_normalised_and_learned_from():
    version, record = (
        VersionStats(1, True, Average(), is_anonymous=True),
        TrackRecord(Average(10, 100)),
    )
    assert claim(effort(1000, 1e12), version, record.pfc, 1) == (1e13, False)
    learn(effort(1000, 1e12), version, record)
    assert (record.pfc, version.pfc) == ((11, 100), (0, 0))


def test_an_unknown_anonymous_host_cannot_live_off_a_large_estimate():
    version = VersionStats(1, False, Average(), is_anonymous=True)
    assert claim(effort(15, 4e9, estimate=1e17), version, Average(), 1).flops == 6e10


def test_reported_times_are_cleaned():
    assert effort(1e6, 4e9, turnaround=60).seconds == 60
    assert effort(10, 4e9, cpu_time=30).seconds == 30
    assert effort(10, 4e9, cpu_time=30, cpus=4).seconds == 10
    assert effort(0, 4e9).seconds == 0.5


def test_a_host_without_a_benchmark_earns_credit_but_moves_no_scale():
    version, record = VersionStats(1, False, Average()), TrackRecord()
    assert claim(effort(1000, 1e9), version, record.pfc, 1).flops == 4.3e12
    learn(effort(1000, 1e9), version, record)
    assert version.pfc.samples == record.pfc.samples == 0


def test_a_quota_falls_by_one_and_recovers_by_doubling():
    record, quotas = TrackRecord(quota_change=30), []
    for note in [record.note_failure] * 100 + [record.note_valid] * 8:
        note(100)
        quotas.append(daily_quota(100, record.quota_change))
    assert (quotas[0], quotas[98:]) == (99, [1, 1, 2, 4, 8, 16, 32, 64, 100, 101])


@given(st.floats(1e6, 1e18), st.floats(0, 1e30))
def test_one_liar_cannot_much_raise_a_jobs_credit(honest, lie):
    fair = job_credit([Claim(honest, False)], honest)
    assert (
        0
        <= job_credit([Claim(honest, False), Claim(lie, False)], honest)
        <= min(1.1001 * fair, MAX_CREDIT)
    )
