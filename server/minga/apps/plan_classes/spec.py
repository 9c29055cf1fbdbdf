"""A plan class as `plan_class_spec.xml` writes it. 0 or absent means no condition."""

import re
import string
from difflib import get_close_matches
from functools import cached_property
from typing import Annotated, Self

from pydantic import AfterValidator, Field, NonNegativeFloat, NonNegativeInt, model_validator

from minga.apps.fields import Name, Strict
from minga.protocol.resources import Resource

MAX_NAME = 40
"""The client's limit is 63, and a job's own `cpus` and `gpus` are added to the name."""

_POSIX_CLASSES = {
    "alnum": "A-Za-z0-9",
    "alpha": "A-Za-z",
    "blank": r" \t",
    "digit": "0-9",
    "lower": "a-z",
    "punct": re.escape(string.punctuation),
    "space": r"\s",
    "upper": "A-Z",
    "xdigit": "0-9A-Fa-f",
}
_GPU_TYPES = {"nvidia": Resource.NVIDIA, "amd": Resource.AMD, "ati": Resource.AMD}
_CARD_CONDITIONS = (
    "min_gpu_ram_mb",
    "gpu_ram_used_mb",
    "min_gpu_peak_flops",
    "min_driver_version",
    "min_nvidia_compcap",
    "min_cuda_version",
    "min_metal_support",
)
_DERIVED_NAME = re.compile(r"(^|_)c[0-9.]+_g[0-9.]+$")


def compile_posix(pattern: str) -> re.Pattern[str]:
    try:
        return re.compile(re.sub(r"\[:(\w+):\]", lambda named: _POSIX_CLASSES[named[1]], pattern))
    except (re.error, KeyError, OverflowError) as error:
        raise ValueError(f"{pattern!r} is not a regular expression ({error})") from None


def _compiles(pattern: str) -> str:
    compile_posix(pattern)
    return pattern


Text = Annotated[str, Field(max_length=255, pattern=r"^[^\x00]*$")]
Regex = Annotated[Text, AfterValidator(_compiles)]
Scale = Annotated[float, Field(ge=1e-6, le=1e6)]


class PlanClassSpec(Strict):
    name: Annotated[Name, Field(max_length=MAX_NAME)]

    min_core_client_version: NonNegativeInt = 0
    max_core_client_version: NonNegativeInt = 0
    user_id: NonNegativeInt = 0
    infeasible_random: float = Field(0, ge=0, le=1)
    min_wu_id: int = Field(0, ge=0, lt=2**62)
    max_wu_id: int = Field(0, ge=0, lt=2**62)
    min_batch: NonNegativeInt = 0
    max_batch: NonNegativeInt = 0
    project_prefs_tag: Text = ""
    project_prefs_regex: Regex = ""
    project_prefs_default_true: bool = False

    cpu_feature: list[Text] = Field([])
    cpu_vendor_regex: Regex = ""
    cpu_model_regex: Regex = ""
    os_regex: Regex = ""
    min_os_version: NonNegativeFloat = 0
    max_os_version: NonNegativeFloat = 0
    min_android_version: NonNegativeInt = 0
    max_android_version: NonNegativeInt = 0
    min_libc_version: NonNegativeInt = 0

    min_ncpus: NonNegativeFloat = 0
    max_threads: NonNegativeInt = 1
    avg_ncpus: float = Field(0, ge=0, le=4096)
    mem_usage_base_mb: NonNegativeFloat = 0
    mem_usage_per_cpu_mb: NonNegativeFloat = 0
    nthreads_cmdline: bool = False
    projected_flops_scale: Scale = 1

    gpu_type: Text = ""
    gpu_type_regex: Regex = ""
    cuda: bool = False
    opencl: bool = False
    cal: bool = False
    ngpus: float = Field(1, ge=-64, le=64)
    gpu_utilization_tag: Text = ""
    cpu_frac: float = Field(0.1, ge=0, le=1)
    gpu_peak_flops_scale: Scale = 1
    gpu_efficiency: Scale = 1
    """Minga's own: the share of the card's peak to expect, which leaves its credit alone."""
    min_gpu_ram_mb: NonNegativeFloat = 0
    gpu_ram_used_mb: NonNegativeFloat = 0
    min_gpu_peak_flops: NonNegativeFloat = 0
    max_gpu_peak_flops: NonNegativeFloat = 0
    min_driver_version: NonNegativeInt = 0
    max_driver_version: NonNegativeInt = 0
    min_nvidia_compcap: NonNegativeInt = 0
    max_nvidia_compcap: NonNegativeInt = 0
    min_cuda_version: NonNegativeInt = 0
    max_cuda_version: NonNegativeInt = 0
    need_ati_libs: bool = False
    need_amd_libs: bool = False
    min_cal_target: NonNegativeInt = 0
    max_cal_target: NonNegativeInt = 0
    without_opencl: bool = False
    min_opencl_version: NonNegativeInt = 0
    max_opencl_version: NonNegativeInt = 0
    min_opencl_driver_revision: NonNegativeInt = 0
    max_opencl_driver_revision: NonNegativeInt = 0
    double_precision_fp: bool = False
    min_metal_support: NonNegativeInt = 0

    virtualbox: bool = False
    is64bit: bool = False
    min_vbox_version: NonNegativeInt = 0
    max_vbox_version: NonNegativeInt = 0
    exclude_vbox_version: list[int] = Field([])
    vm_accel_required: bool = False
    wsl: bool = False
    docker: bool = False
    min_boinc_wsl_distro_version: NonNegativeInt = 0

    @cached_property
    def resource(self) -> Resource:
        kind = self.gpu_type.lower()
        if kind.startswith("intel"):
            return Resource.INTEL
        if kind in ("apple", "apple_gpu"):
            return Resource.APPLE
        if kind or self.gpu_type_regex:
            return _GPU_TYPES.get(kind, Resource.OTHER)
        return Resource.CPU

    @property
    def runtime_in_name(self) -> str | None:
        """What the client demands of a GPU, going by the name alone. "ati" means AMD's old CAL."""
        if self.resource is Resource.CPU:
            return None
        return next((word for word in ("opencl", "cuda", "ati") if word in self.name), None)

    @model_validator(mode="after")
    def _can_be_met(self) -> Self:
        for field, highest in self:
            lowest = getattr(self, field.replace("max_", "min_"), 0)
            if field.startswith("max_") and 0 < highest < lowest:
                raise ValueError(f"{field} is below its minimum, so no host can match")
        near = get_close_matches(self.gpu_type.lower(), [*_GPU_TYPES, "intel", "apple"], 1, 0.75)
        if self.resource is Resource.OTHER and near:
            raise ValueError(
                f"no client reports the gpu_type {self.gpu_type!r}; did you mean {near[0]!r}?"
            )
        for field in _CARD_CONDITIONS if self.resource is Resource.CPU else ():
            if getattr(self, field):
                raise ValueError(f"{field} is about a GPU, so the class needs a gpu_type")
        if self.cuda and self.resource is not Resource.NVIDIA:
            raise ValueError("<cuda/> needs <gpu_type>nvidia</gpu_type>")
        if self.ngpus < 0 and not (self.gpu_ram_used_mb or self.min_gpu_ram_mb):
            raise ValueError("a negative ngpus needs gpu_ram_used_mb")
        if bool(self.project_prefs_tag) != bool(self.project_prefs_regex):
            raise ValueError("project_prefs_tag and project_prefs_regex need each other")
        return self

    @model_validator(mode="after")
    def _is_read_rightly_by_clients(self) -> Self:
        if _DERIVED_NAME.search(self.name):
            raise ValueError(
                "clients get such names for jobs with their own cpus and gpus; rename it"
            )
        uses_cal = self.cal or self.name.startswith("ati")
        declared = {
            "opencl": self.opencl,
            "cuda": self.resource is Resource.NVIDIA,
            "ati": self.resource is Resource.AMD and uses_cal,
            "vbox": self.virtualbox,
            "docker": self.docker,
            "wsl": self.wsl or self.docker,
        }
        words = [self.runtime_in_name, *(w for w in ("vbox", "docker", "wsl") if w in self.name)]
        for word in filter(None, words):
            if not declared[word]:
                runtime = "AMD's old CAL" if word == "ati" else word
                raise ValueError(
                    f"clients take {word!r} in a name to mean that it needs {runtime}; rename the "
                    "class, or declare that need"
                )
        if self.docker and "docker" not in self.name:
            raise ValueError("clients run containers only for a class with 'docker' in its name")
        return self
