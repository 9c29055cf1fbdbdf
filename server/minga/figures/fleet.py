"""What the active hosts have, and what keeps work and plan classes from them."""

from collections import Counter
from datetime import datetime, timedelta

from sqlalchemy import text

from minga.apps.fields import View
from minga.apps.plan_classes.compiled import Hardware, PlanClass
from minga.apps.plan_classes.store import list_plan_classes
from minga.db.engine import Connection
from minga.dispatch.census import ACTIVE_FOR
from minga.dispatch.host import Host
from minga.dispatch.host_store import sample_of_hosts
from minga.dispatch.refusals import Rule
from minga.figures.snapshots import Figure
from minga.protocol.resources import LABELS, Resource

HOSTS_TO_TRY_JOBS_ON, HOSTS_TO_TRY_CLASSES_ON = 100, 500


class Devices(View):
    resource: Resource
    hosts: int
    devices: int


class Stopped(View):
    rule: Rule
    hosts: int
    example: int


class Fleet(View):
    """Of the hosts that have called in the last week."""

    active: int
    resources: list[Devices]
    platforms: dict[str, int]
    stopped: list[Stopped]
    """Those whose last request, in the last day, got no work."""
    sample: list[int]


class ClassReach(View):
    name: str
    resource: Resource
    is_built_in: bool
    matching: int
    lacking: dict[str, int]


class Reach(View):
    active: int
    tried: int
    """The counts are scaled up from this many."""
    classes: list[ClassReach]


_ACTIVE = "FROM hosts JOIN host_profiles ON host_id = id WHERE seen_at > :since"
_PLATFORMS = text(f"""
    SELECT profile -> 'platforms' ->> 0, count(*), sum(count(*)) OVER (),
        sum(sum(CAST(profile ->> 'cpus' AS bigint))) OVER ()
    {_ACTIVE} GROUP BY 1 ORDER BY 2 DESC, 1 LIMIT 10
""")
_GPUS = text(f"""
    SELECT gpu ->> 'resource' AS resource, count(*) AS hosts,
        sum(CAST(gpu ->> 'count' AS integer)) AS devices
    FROM (SELECT jsonb_array_elements(profile -> 'gpus') {_ACTIVE}) listed(gpu)
    GROUP BY 1 ORDER BY 2 DESC
""")
_STOPPED = text("""
    SELECT upper(refusal), count(*), max(id) FROM hosts WHERE seen_at > :since AND refusal <> ''
    GROUP BY refusal ORDER BY 2 DESC
""")
_SAMPLE = text(f"""
    SELECT id FROM hosts WHERE seen_at > :since ORDER BY random() LIMIT {HOSTS_TO_TRY_JOBS_ON}
""")


async def _fleet(connection: Connection, now: datetime) -> Fleet:
    since = {"since": now - ACTIVE_FOR}
    platforms = (await connection.execute(_PLATFORMS, since)).all()
    active, cpus = platforms[0][2:] if platforms else (0, 0)
    gpus = [Devices(**row._asdict()) for row in await connection.execute(_GPUS, since)]
    stopped = await connection.execute(_STOPPED, {"since": now - timedelta(days=1)})
    return Fleet(
        active=active,
        resources=[Devices(resource=Resource.CPU, hosts=active, devices=cpus), *gpus],
        platforms={row[0]: row[1] for row in platforms},
        stopped=[Stopped(rule=Rule[name], hosts=n, example=host) for name, n, host in stopped],
        sample=list(await connection.scalars(_SAMPLE, since)),
    )


def _lack(plan_class: PlanClass, host: Host) -> str | None:
    """Without the host's own figures, so that hosts can be counted by it."""
    resource, profile = plan_class.spec.resource, host.profile
    if not (gpu := profile.gpu(resource)) and resource is not Resource.CPU:
        return f"a card of the type {LABELS[resource]}"
    cpus, options = host.devices(Resource.CPU), host.preferences.options
    hardware = Hardware(profile, gpu, cpus, profile.cpu_flops, host.volunteer_id, options)
    return (lack := plan_class.lack(hardware)) and lack.partition(", and ")[0]


async def _reach(connection: Connection, now: datetime) -> Reach:
    sample = await sample_of_hosts(connection, now - ACTIVE_FOR, now, HOSTS_TO_TRY_CLASSES_ON)
    reach = Reach(active=sample[0].out_of if sample else 0, tried=len(sample), classes=[])
    scale = reach.active / (reach.tried or 1)
    for spec, is_built_in in await list_plan_classes(connection):
        plan_class = PlanClass(spec)
        lacks = Counter(_lack(plan_class, each.host) for each in sample)
        reach.classes.append(
            ClassReach(
                name=spec.name,
                resource=spec.resource,
                is_built_in=is_built_in,
                matching=round(scale * lacks[None]),
                lacking={lack: round(scale * n) for lack, n in lacks.most_common(8) if lack},
            )
        )
    return reach


FLEET = Figure("fleet", Fleet, _fleet)
REACH = Figure("plan classes", Reach, _reach)
