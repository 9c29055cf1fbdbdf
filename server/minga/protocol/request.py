"""What a client says in a scheduler call. Sizes are bytes, times seconds, speeds FLOP/s."""

from dataclasses import dataclass

from minga.protocol.resources import Resource


class MalformedRequestError(Exception):
    """The bytes cannot be read as a whole request."""


@dataclass(slots=True)
class Gpu:
    """All of a host's cards of one type. The client describes the best of them."""

    resource: Resource
    count: int
    model: str
    memory: float
    peak_flops: float
    cuda_version: int
    """As the driver reports it (12.4 is 12040); 0 without CUDA."""
    compute_capability: int
    """8.6 is 806."""
    opencl_version: int | None
    """1.2 is 102; 0 when unreadable; None without OpenCL."""


@dataclass(slots=True)
class OwnVersion:
    """A program that the volunteer supplies, on the anonymous platform."""

    app: str
    number: int
    platform: str
    plan_class: str
    resource: Resource
    cpus: float
    gpus: float
    flops: float


@dataclass(slots=True)
class Profile:
    """The facts about a host that seldom change between calls."""

    name: str
    client_version: int
    """7.20.5 is 72005."""
    platforms: list[str]
    os_name: str
    os_version: str
    cpu_vendor: str
    cpu_model: str
    cpu_features: str
    cpus: int
    usable_cpus: int
    cpu_flops: float
    memory: float
    usable_memory: float
    gpus: list[Gpu]
    own_versions: list[OwnVersion]

    def gpu(self, resource: Resource) -> Gpu | None:
        for gpu in self.gpus:
            if gpu.resource is resource:
                return gpu
        return None


@dataclass(slots=True)
class Availability:
    on_frac: float
    active_frac: float
    gpu_active_frac: float
    usable_disk: float


@dataclass(slots=True)
class Demand:
    """The work wanted for one resource."""

    seconds: float
    idle_devices: float
    busy_for: float


@dataclass(slots=True)
class Report:
    name: str
    state: int
    exit_status: int
    cpu_time: float
    elapsed_time: float
    peak_working_set: int
    peak_swap: int
    peak_disk: int
    outputs: list[tuple[str, str]]
    """The name and MD5 of each file that the client believes it has uploaded."""
    stderr: str

    @property
    def is_success(self) -> bool:
        return self.state == 5 and self.exit_status == 0

    @property
    def was_given_up(self) -> bool:
        """The task was dropped unstarted or by a person, which says nothing about its job."""
        return self.exit_status in (200, 202, 203)


@dataclass(slots=True)
class SchedulerRequest:
    key: str
    host_id: int
    seqno: int
    host_cpid: str
    code_sign_key: str
    profile: Profile
    availability: Availability
    demands: dict[Resource, Demand]
    """Only the resources that want work."""
    refuses_work: bool
    reports: list[Report]
    held: set[str]
    """Names of the tasks that the client holds and is not reporting."""
    lists_every_task: bool
    """Whether a task that is neither held nor reported is surely lost."""
    has_trickles: bool
