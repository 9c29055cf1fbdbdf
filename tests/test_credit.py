from datetime import UTC, datetime, timedelta
from random import Random
from statistics import fmean

import pytest
from hypothesis import given
from hypothesis import strategies as st

from minga import MingaError
from minga.credit.averages import FOR_HOST, Average, Credit
from minga.credit.claims import (
    CREDIT_PER_FLOP,
    MAX_CREDIT,
    Claim,
    Effort,
    Size,
    claim,
    job_credit,
    learn,
    runtime_credit,
)
from minga.credit.pricing import PriceList
from minga.credit.records import TrackRecord, daily_quota
from minga.credit.scales import Norm, VersionStats, is_assumed, new_scales, target_pfc
from minga.units import DAY
from tests.support.processes import Commands
from tests.support.server import LINUX, compute, finish

NOON = datetime(2027, 1, 1, 12, tzinfo=UTC)
A = VersionStats(1, False, Average(300, 2))
B = VersionStats(2, False, Average(200, 3))
G = VersionStats(3, True, Average(1000, 20))
BARELY = VersionStats(4, False, Average(100, 4))


SIZE = Size(1e13)


def effort(seconds, peak, **others):
    usual = {"cpus": 1, "gpus": 0, "cpu_time": seconds, "turnaround": 1e9}
    return Effort(**usual | others, peak_flops=peak, elapsed_time=seconds)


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
    cpu, gpu = VersionStats(1, False, A.pfc, 1.2), VersionStats(3, True, G.pfc, 0.12)
    on_cpu = claim(effort(5000, 4e9), SIZE, cpu, TrackRecord(Average(10, 2.5)), Norm(2.4, True))
    on_gpu = claim(
        effort(250, 1e12, gpus=1), SIZE, gpu, TrackRecord(Average(10, 20)), Norm(2.4, True)
    )
    assert (on_cpu[:2], on_gpu[:2]) == ((pytest.approx(1.92e13), True), (pytest.approx(3e13), True))
    assert job_credit([on_cpu, on_gpu], 2.4e13) == pytest.approx(55.983, abs=1e-3)
    assert job_credit([on_cpu, Claim(3e13, False)], 2.4e13) == pytest.approx(51.944, abs=1e-3)
    assert job_credit([on_cpu], 2.4e13) == pytest.approx(44.444, abs=1e-3)


def test_a_large_honest_anonymous_claim_is_normalised_and_learned_from():
    version, record = (
        VersionStats(1, True, Average(), is_anonymous=True),
        TrackRecord(Average(10, 100)),
    )
    assert claim(effort(1000, 1e12), SIZE, version, record, Norm(1, True))[:2] == (1e13, False)
    learn(effort(1000, 1e12), SIZE, version, record)
    assert (record.pfc, version.pfc) == ((11, 100), (0, 0))


def test_an_unknown_anonymous_host_cannot_live_off_a_large_estimate():
    version = VersionStats(1, False, Average(), is_anonymous=True)
    assert claim(effort(15, 4e9), Size(1e17), version, TrackRecord(), Norm(1, True)).flops == 6e10


def test_reported_times_are_cleaned():
    assert effort(1e6, 4e9, turnaround=60).seconds == 60
    assert effort(10, 4e9, cpu_time=30).seconds == 30
    assert effort(10, 4e9, cpu_time=30, cpus=4).seconds == 10
    assert effort(0, 4e9).seconds == 0.5


def test_a_host_without_a_benchmark_earns_credit_but_moves_no_scale():
    version, record = VersionStats(1, False, Average()), TrackRecord()
    assert claim(
        effort(1000, 1e9), SIZE, version, record, Norm(None, False)
    ).flops == pytest.approx(4.3e12)
    assert effort(1000, 4e9, cpus=4).speed == pytest.approx(4 * 4.3e9)
    learn(effort(1000, 1e9), SIZE, version, record)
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


@pytest.mark.parametrize(
    ("claims", "credit"),
    [([100, 300], 150), ([100, 110, 1000], 182.645), ([100, 0, 1e9], 100), ([-1], 0)],
)
def test_credit_by_runtime_leans_to_the_low_claims(claims, credit):
    assert runtime_credit(claims) == pytest.approx(credit, abs=1e-3)


def test_first_recent_credit_is_the_rate_of_the_first_task():
    assert Credit.first(50, 43_200, NOON).recent == 100
    assert Credit.first(50, 1, NOON).recent == 1200


class App:
    """A CPU and a GPU version, and the anonymous platform for each, with a fleet for all four."""

    TRUE_FLOPS = 2e13

    def __init__(self, seed, gpu_efficiency):
        self.chance = Random(seed)
        self.prices = PriceList(
            {n: VersionStats(n, n % 2 == 1, Average(), is_anonymous=n > 1) for n in range(4)}
        )
        # Volunteers' own builds are better than the project's.
        efficiencies = [0.5, gpu_efficiency, 0.9, 1.5 * gpu_efficiency]
        self.hosts = [
            [self._host(1e13 if n % 2 else 4e9, efficiencies[n]) for _ in range(8)]
            for n in range(4)
        ]

    def _host(self, peak, efficiency):
        peak *= self.chance.uniform(0.5, 2)
        return peak, peak * efficiency * self.chance.uniform(0.8, 1.25), TrackRecord()

    def run(self, version, batch=1, declared=1e13, host=None, size=1, **lies):
        peak, speed, record = host or self.chance.choice(self.hosts[version])
        seconds = size * self.TRUE_FLOPS / speed * self.chance.uniform(0.97, 1.03)
        made = effort(seconds * lies.get("stretch", 1), lies.get("peak", peak), gpus=version % 2)
        made.cpu_time = seconds
        return self.prices.price(batch, declared, [(made, version, record)]).credit

    def update_scales(self):
        published = [self.prices.versions[0], self.prices.versions[1]]
        if target := target_pfc(published):
            self.prices.min_avg_pfc, self.prices.is_pfc_assumed = target, is_assumed(published)
            for version_id, scale in new_scales(published, target).items():
                self.prices.versions[version_id].scale = scale

    def settle(self, rounds=300, **job):
        earned = []
        for number in range(rounds):
            earned.append([self.run(version, **job) for version in range(4)])
            if number % 20 == 0:
                self.update_scales()
        return earned


def flat(rounds):
    return [credit for each in rounds for credit in each]


FAIR = App.TRUE_FLOPS / 0.5 * CREDIT_PER_FLOP


@pytest.mark.parametrize("declared", [1e9, 1e13, 1e17])
@pytest.mark.parametrize("gpu_efficiency", [0.005, 0.03, 0.2])
@pytest.mark.parametrize("seed", range(3))
def test_one_job_earns_alike_on_cpus_gpus_and_the_anonymous_platform(
    seed, gpu_efficiency, declared
):
    earned = App(seed, gpu_efficiency).settle(declared=declared)
    early, settled = flat(earned[:200]), flat(earned[-50:])
    assert max(early) < 3 * min(early)
    assert max(settled) < 1.1 * min(settled)
    assert fmean(settled) == pytest.approx(FAIR, rel=0.2)


@pytest.mark.parametrize("gpu_efficiency", [0.005, 0.03, 0.07])
@pytest.mark.parametrize("version", [1, 2, 3])
def test_the_very_first_task_is_within_3x_if_the_estimate_is_fair(version, gpu_efficiency):
    assert FAIR / 3 < App(1, gpu_efficiency).run(version, declared=3e13) < 3 * FAIR


def test_gpus_that_qualify_first_are_still_scaled_by_the_few_cpu_tasks():
    app = App(1, 0.005)
    on_cpu = app.run(0)
    for _ in range(150):
        app.run(1)
    app.update_scales()
    assert app.prices.versions[1].scale == pytest.approx(0.1)
    assert app.run(1) == pytest.approx(on_cpu, rel=0.3)


@pytest.mark.parametrize("declared", [1e11, 2e13, 1e15])
def test_a_batch_with_wrong_estimates_earns_the_same_and_bends_no_scale(declared):
    def earnings(declared):
        app = App(1, 0.03)
        app.settle()
        favourite = app.hosts[0][0]
        earned = [app.run(0, 2, declared, favourite) for _ in range(500)]
        earned += [app.run(3, 2, declared) for _ in range(500)]
        return [*earned, app.run(0, host=favourite), *flat(app.settle(20))]

    assert earnings(declared) == pytest.approx(earnings(1e13))
    assert earnings(declared) == pytest.approx([FAIR] * 1081, rel=0.15)


@pytest.mark.parametrize(
    ("version", "lie"),
    [
        (0, {"peak": 2e10}),
        (1, {"peak": 1e15}),
        (2, {"peak": 2e10}),
        (0, {"peak": 1e9}),
        (0, {"stretch": 50}),
        (2, {"stretch": 50}),
    ],
)
def test_benchmarks_and_idle_time_buy_nothing(version, lie):
    app = App(1, 0.03)
    usual = fmean(flat(app.settle()[-50:]))
    peak, speed, _ = sorted(app.hosts[version], key=lambda host: host[1])[-2]
    liar = peak, speed, TrackRecord()
    assert max(app.run(version, host=liar, **lie) for _ in range(30)) < 1.15 * usual


@pytest.mark.parametrize("version", range(4))
def test_a_known_host_gains_nothing_by_raising_its_benchmark(version):
    app = App(1, 0.03)
    usual, host = fmean(flat(app.settle()[-50:])), app.hosts[version][0]
    earned = [app.run(version, host=host, peak=100 * host[0]) for _ in range(300)]
    assert max(earned) < 1.15 * usual


def test_a_large_honest_claim_is_paid_in_full():
    app = App(1, 0.01)
    usual = fmean(flat(app.settle()[-50:]))
    for version in range(4):
        assert app.run(version, size=1000) == pytest.approx(1000 * usual, rel=0.15)


def earn(server, **details):
    clients = [server.client(), server.client()]
    for client in clients:
        client.call(cpu=1)
    server.age_tasks(DAY)
    for client, seconds in zip(clients, (1000, 3000), strict=True):
        finish(client, elapsed_time=seconds, **details), client.call()
    server.run("credit")


@pytest.mark.parametrize(
    ("toml", "job", "credit"),
    [
        ('credit = "none"', {}, 0),
        ('credit = "fixed"\n[job]\ncredit = 7', {}, 7),
        ('credit = "fixed"\n[job]\ncredit = 7', {"credit": 2.5}, 2.5),
        ('credit = "runtime"', {}, 1500 * 4e9 * CREDIT_PER_FLOP),
    ],
)
def test_credit_modes(start_server, toml, job, credit):
    server = start_server()
    server.add_app(toml=toml)
    server.submit(**job), earn(server)
    assert [t.credit for t in server.project.job("job0").tasks] == pytest.approx([credit] * 2)
    assert server.project.credit_report().apps[0].versions[0].samples == 2


def test_a_fixed_amount_needs_the_fixed_mode(server):
    with pytest.raises(MingaError, match='set credit = "fixed"'):
        server.submit(credit=5)
    with pytest.raises(MingaError, match="go together"):
        server.add_app(toml='credit = "fixed"')


def test_sleeping_earns_nothing(server):
    server.submit(), earn(server, cpu_time=10)
    assert server.project.job("job0").tasks[0].credit == pytest.approx(10.5 * 4e9 * CREDIT_PER_FLOP)


def test_totals_and_the_reason_for_a_grant(server):
    server.submit(2), earn(server)
    clients = [server.client(), server.client()]
    for volunteer in (4, 5):
        server.project.set("volunteer", volunteer, {"team": "Andes"})
    for client in clients:
        compute(client, elapsed_time=0.001)
    server.run("credit")
    first, second = (server.project.job(name).tasks[0].credit for name in ("job0", "job1"))
    report = server.project.credit_report()
    assert [(team.name, team.total) for team in report.teams] == [("Andes", 2 * second)]
    assert [each.total for each in report.hosts] == [first, first, second, second]
    assert [each.total for each in report.volunteers] == [first, first, second, second]
    assert report.apps[0].total == pytest.approx(2 * (first + second))
    assert report.hosts[0].recent == pytest.approx(first, rel=1e-3)

    minga = Commands(server.folder.root)
    assert "Andes" in minga("report", "credit")
    story = minga("why", "credit", "job0")
    assert "16.7 minutes, idle time aside, on devices with a peak of 4 GFLOPS" in story
    grant = minga.json("why", "credit", "job0")[1]["grant"]
    raw = grant["seconds"] * grant["peak_flops"] * grant["version_scale"] * grant["host_scale"]
    assert grant["claim"] == pytest.approx(raw * CREDIT_PER_FLOP)


def test_project_flops_sums_the_versions_that_worked_this_month(server):
    for version, (recent, days) in enumerate([(150_000, 29), (50_000, 0), (999, 31)]):
        server.sql(
            f"INSERT INTO credit_totals VALUES ('version', {version}, 0, {recent}, "
            f"now() - interval '{days} days')"
        )
    assert server.project.credit_report().project_flops == pytest.approx(1e12)
