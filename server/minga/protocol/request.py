"""What a client says in a scheduler call. Sizes are bytes, times seconds, speeds FLOP/s."""

from dataclasses import dataclass

from minga.protocol.resources import Resource

GIVEN_UP = (200, 202, 203)
"""Exit statuses."""


class MalformedRequestError(Exception):
    """The bytes cannot be read as a whole request."""


@dataclass(slots=True)
class OpenCl:
    version: int
    """1.2 is 102, and 0 is unreadable."""
    driver_revision: int
    """550.54 is 55054."""
    has_double_precision: bool


@dataclass(slots=True)
class Gpu:
    """All of a host's cards of one type. The client describes the best of them."""

    resource: Resource
    wire_type: str
    count: int
    model: str
    memory: float
    peak_flops: float
    opencl: OpenCl | None
    driver_version: int = 0
    """As plan classes write it for this vendor; 0 when unknown."""
    cuda_version: int = 0
    """As the driver reports it (12.4 is 12040); 0 without CUDA."""
    compute_capability: int = 0
    """8.6 is 806."""
    has_cal: bool = False
    cal_target: int = 0
    has_ati_libs: bool = False
    has_amd_libs: bool = False
    metal_support: int = 0


@dataclass(slots=True)
class Distro:
    """A Linux system under Windows, which the volunteer lets BOINC use."""

    libc_version: int
    """2.36 is 236."""
    boinc_version: int
    """Of BOINC's own distro; 0 for any other."""
    has_docker: bool
    gpus: list[str]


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
    opencl_cpus: list[OpenCl]
    virtualbox_version: str
    vm_extensions_disabled: bool
    may_use_docker: bool
    has_docker: bool
    """Outside any distro."""
    distros: list[Distro]
    keywords: tuple[list[int], list[int]] | None
    """Those wanted and those refused, if an account manager sets them."""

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
        return self.exit_status in GIVEN_UP


@dataclass(slots=True)
class Trickle:
    """A message between a running task and the project."""

    task: str
    time: int
    text: str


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
    sticky_files: set[str]
    trickles: list[Trickle]
    has_trickles: bool
    preferences_time: float
    """When the computing preferences that it holds were changed."""
    volunteer_cpid: str
    """The oldest that it knows, from any project."""
