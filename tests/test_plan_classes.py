from dataclasses import replace
from pathlib import Path

import pytest
from pydantic import ValidationError

from minga import MingaError
from minga.apps.plan_classes.compiled import Hardware, PlanClass
from minga.apps.plan_classes.files import find_spec, read_plan_classes
from minga.apps.plan_classes.spec import PlanClassSpec
from minga.protocol.request import Distro, Gpu, OpenCl
from minga.protocol.request_parser import parse_request
from minga.protocol.resources import Resource
from minga.units import GB, MB
from tests.support.planning import GPU_HOST, profile
from tests.support.processes import Commands
from tests.support.server import LINUX

# Other projects' files cannot be copied here. They are used when they lie beside the checkout.
OTHERS = Path(__file__).parents[2] / "shared" / "public-files"
needs_others = pytest.mark.skipif(not OTHERS.exists(), reason="needs other projects' files")

OPENCL = OpenCl(300, 3100, has_double_precision=False)
INTEL = Gpu(Resource.INTEL, "intel_gpu", 1, "Arc", 8 * GB, 1e12, OPENCL)
APPLE = Gpu(Resource.APPLE, "apple_gpu", 1, "M4", 8 * GB, 1e12, OPENCL, metal_support=3)
MALI = Gpu(Resource.OTHER, "Mali-G610", 1, "Mali-G610", GB, 1e11, OPENCL)
WINDOWS = {"os_name": "Microsoft Windows 11", "os_version": "x64 Edition, (10.00.22631.00)"}
VBOX = {"virtualbox_version": "7.0.14r161095", "cpu_features": "fpu svm"}
DISTRO = Distro(libc_version=236, boinc_version=0, has_docker=True, gpus=["nvidia"])


def hardware(spec, card=None, options=None, **facts):
    host = profile(cards={"nvidia": 1, "amd": 1}, **facts)
    host.gpus += [INTEL, APPLE, MALI]
    gpu = host.gpu(spec.resource)
    return Hardware(
        host, gpu and replace(gpu, **card or {}), host.usable_cpus, 4e9, 1, options or {}
    )


def lack(spec, **host):
    return PlanClass(spec).lack(hardware(spec, **host))


def usage(host=None, **fields):
    spec = PlanClassSpec(name="x", **fields)
    return PlanClass(spec).usage(hardware(spec, **host or {}))


def with_host_info(xml):
    return parse_request(GPU_HOST.replace(b"</host_info>", xml.encode() + b"</host_info>")).profile


NVIDIA, AMD = {"gpu_type": "nvidia"}, {"gpu_type": "amd"}
CASES = [
    ({"min_core_client_version": 80200}, {}, {"client_version": 72005}),
    ({"max_core_client_version": 72005}, {"client_version": 72005}, {}),
    ({"project_prefs_tag": "t", "project_prefs_regex": "^y"}, {"options": {"t": "yes"}}, {}),
    (
        {"project_prefs_tag": "t", "project_prefs_regex": "^y", "project_prefs_default_true": True},
        {},
        {"options": {"t": "no"}},
    ),
    ({"cpu_feature": ["AVX2", "pni"]}, {"cpu_features": "pni Avx2"}, {"cpu_features": "pni avx25"}),
    ({"cpu_vendor_regex": "AMD$"}, {}, {"cpu_vendor": "GenuineIntel"}),
    ({"cpu_model_regex": "Family [[:digit:]]{2}"}, {}, {"cpu_model": "Family 6"}),
    ({"os_regex": "Debian"}, {}, {"os_version": "Ubuntu"}),
    ({"min_os_version": 60100}, {}, {"os_version": "Debian 12 [5.10.0|libc 2.36]"}),
    ({"max_os_version": 60100}, {"os_version": "2.6.18-194"}, {"os_version": "Debian 1"}),
    ({"min_os_version": 1002263100}, WINDOWS, WINDOWS | {"os_version": "x, (10.00.19045.00)"}),
    ({"min_android_version": 160000}, {"os_version": "6.1.1 (Android 16)"}, {}),
    ({"max_android_version": 40099}, {"os_version": "3.0 (Android 4.0.4)"}, {}),
    ({"min_libc_version": 236}, {}, {"os_version": "[6.1.0|libc 2.31]"}),
    ({"min_ncpus": 8}, {}, {"cpus": 7}),
    ({"mem_usage_per_cpu_mb": 1024, "min_ncpus": 2}, {}, {"usable_memory": 1.9 * GB}),
    (
        {"opencl": True, "min_opencl_version": 200},
        {"opencl_cpus": [OpenCl(102, 0, True), OPENCL]},
        {},
    ),
    (NVIDIA | {"cuda": True}, {}, {"card": {"cuda_version": 0}}),
    (NVIDIA | {"cuda": True, "min_cuda_version": 12040}, {}, {"card": {"cuda_version": 12030}}),
    (NVIDIA | {"cuda": True, "max_cuda_version": 12040}, {}, {"card": {"cuda_version": 13000}}),
    (NVIDIA | {"min_nvidia_compcap": 806}, {}, {"card": {"compute_capability": 705}}),
    (NVIDIA | {"max_nvidia_compcap": 806}, {}, {"card": {"compute_capability": 1200}}),
    (NVIDIA | {"min_driver_version": 56000}, {"card": {"driver_version": 0}}, {}),
    (NVIDIA | {"max_driver_version": 55054}, {}, {"card": {"driver_version": 55055}}),
    (NVIDIA | {"min_gpu_ram_mb": 8192}, {}, {"card": {"memory": 6 * GB}}),
    (NVIDIA | {"min_gpu_peak_flops": 1e13}, {}, {"card": {"peak_flops": 1e12}}),
    (NVIDIA | {"max_gpu_peak_flops": 1e13}, {"card": {"peak_flops": 1e12}}, {}),
    (AMD | {"need_ati_libs": True, "need_amd_libs": True}, {"card": {"has_ati_libs": True}}, {}),
    (AMD | {"need_amd_libs": True}, {"card": {"has_amd_libs": True}}, {}),
    (
        AMD | {"min_cal_target": 5, "max_cal_target": 6},
        {"card": {"cal_target": 6}},
        {"card": {"cal_target": 7}},
    ),
    (AMD | {"without_opencl": True}, {"card": {"opencl": None}}, {}),
    (AMD | {"name": "ati14"}, {"card": {"has_cal": True}}, {}),
    (AMD | {"opencl": True}, {}, {"card": {"opencl": None}}),
    (AMD | {"opencl": True, "max_opencl_version": 200}, {}, {"card": {"opencl": OPENCL}}),
    (
        AMD | {"opencl": True, "min_opencl_driver_revision": 360200},
        {},
        {"card": {"opencl": OPENCL}},
    ),
    (AMD | {"opencl": True, "max_opencl_driver_revision": 3100}, {"card": {"opencl": OPENCL}}, {}),
    (AMD | {"opencl": True, "double_precision_fp": True}, {}, {"card": {"opencl": OPENCL}}),
    ({"gpu_type": "apple", "min_metal_support": 3}, {}, {"card": {"metal_support": 2}}),
    ({"gpu_type": "Mali-G610"}, {}, {"card": {"wire_type": "Adreno"}}),
    ({"gpu_type_regex": "^Mali"}, {}, {"card": {"wire_type": "Adreno"}}),
    ({"virtualbox": True, "is64bit": True}, VBOX, {}),
    ({"virtualbox": True}, VBOX | {"platforms": ["i686-pc-linux-gnu"]}, VBOX),
    (
        {"virtualbox": True, "is64bit": True, "min_vbox_version": 70014},
        VBOX,
        {"virtualbox_version": "6.1.0"},
    ),
    (
        {"virtualbox": True, "is64bit": True, "max_vbox_version": 70014},
        VBOX,
        {"virtualbox_version": "7.1.0"},
    ),
    (
        {"virtualbox": True, "is64bit": True, "exclude_vbox_version": [70014]},
        {"virtualbox_version": "7.1.0"},
        VBOX,
    ),
    (
        {"virtualbox": True, "is64bit": True, "vm_accel_required": True},
        VBOX,
        VBOX | {"vm_extensions_disabled": True},
    ),
    (
        {"wsl": True, "min_libc_version": 236},
        {"distros": [DISTRO]},
        {"distros": [replace(DISTRO, libc_version=231)]},
    ),
    (
        {"name": "docker", "docker": True},
        {"has_docker": True},
        {"has_docker": True, "may_use_docker": False},
    ),
    (
        {"name": "docker", "docker": True},
        WINDOWS | {"distros": [DISTRO]},
        WINDOWS | {"has_docker": True},
    ),
    (
        {"name": "docker", "docker": True},
        {"os_name": "Darwin", "has_docker": True},
        {"os_name": "Darwin", "has_docker": True, "client_version": 80205},
    ),
    (
        {"name": "docker", "docker": True, "min_boinc_wsl_distro_version": 4},
        WINDOWS | {"distros": [replace(DISTRO, boinc_version=4)]},
        WINDOWS | {"distros": [DISTRO]},
    ),
    (
        NVIDIA | {"name": "docker", "docker": True},
        WINDOWS | {"distros": [DISTRO]},
        WINDOWS | {"distros": [replace(DISTRO, gpus=[])]},
    ),
]


@pytest.mark.parametrize(
    ("fields", "meets", "misses"), CASES, ids=[" ".join(case[0]) for case in CASES]
)
def test_each_condition_lets_one_host_in_and_keeps_another_out(fields, meets, misses):
    spec = PlanClassSpec(**{"name": "x"} | fields)
    assert lack(spec, **meets) is None
    assert lack(spec, **misses)


def test_a_class_for_one_volunteer():
    assert [bool(lack(PlanClassSpec(name="x", user_id=n))) for n in (1, 2)] == [False, True]


def test_a_lack_has_both_figures():
    spec = PlanClassSpec(name="x", gpu_type="nvidia", min_driver_version=58000)
    assert lack(spec) == "a driver version of at least 58000, and this computer has 55054"


def test_the_built_in_classes_accept_todays_cards():
    for name in (
        "cuda",
        "opencl_nvidia_300",
        "opencl_ati_101",
        "opencl_intel_gpu",
        "opencl_apple_gpu",
    ):
        assert lack(find_spec(name, {})) is None
    assert (
        lack(find_spec("cuda", {}), card={"compute_capability": 1200, "cuda_version": 13000})
        is None
    )
    assert "OpenCL version of at least 300" in lack(find_spec("opencl_amd_300", {}))


@pytest.mark.parametrize(
    ("fields", "resource"),
    [
        ({"name": "native_amd64"}, Resource.CPU),
        ({"name": "x", "gpu_type": "intel"}, Resource.INTEL),
        ({"name": "x", "gpu_type": "intel_gpu"}, Resource.INTEL),
        ({"name": "x", "gpu_type": "ati"}, Resource.AMD),
    ],
)
def test_the_declared_resource_counts(fields, resource):
    spec = PlanClassSpec(**fields)
    assert (spec.resource, lack(spec)) == (resource, None)


@pytest.mark.parametrize(
    "fields",
    [
        NVIDIA | {"name": "native"},
        AMD | {"name": "automatic"},
        AMD | {"name": "cuda_port"},
        NVIDIA | {"name": "opencl_x"},
        {"name": "vbox64"},
        {"name": "container", "docker": True},
    ],
)
def test_a_name_that_clients_would_misread_is_refused(fields):
    with pytest.raises(ValidationError, match="clients"):
        PlanClassSpec(**fields)


def test_usage():
    card = {"card": {"peak_flops": 1e12}}
    assert usage(card, **NVIDIA)[:4] == pytest.approx((0.9653, 1, 3.861e10, 1.00386e12), rel=1e-4)
    halved = usage(card, **NVIDIA, avg_ncpus=2, gpu_peak_flops_scale=0.5)
    assert (halved.cpus, halved.peak_flops) == (2, 5e11 + 8e9)
    assert (
        usage({"card": {"memory": 7 * GB}}, **NVIDIA, ngpus=-1, gpu_ram_used_mb=2048).gpus == 1 / 3
    )
    assert usage({"options": {"u": "0.25"}}, **NVIDIA, ngpus=2, gpu_utilization_tag="u").gpus == 0.5
    assert usage(max_threads=4, projected_flops_scale=0.5)[:4] == (4, 0, 8e9, 16e9)
    threads = {"max_threads": 32, "mem_usage_base_mb": 500, "mem_usage_per_cpu_mb": 1000}
    shrunk = usage({"usable_memory": 4000 * MB}, **threads)
    assert (shrunk.cpus, shrunk.memory) == (3, 3500 * MB)
    assert usage({"cpu_features": ""}, virtualbox=True, max_threads=8).cpus == 1


def test_containers_and_cpu_drivers_are_read_from_a_request():
    host = with_host_info(
        """<virtualbox_version>7.0.14</virtualbox_version><docker_version>28.2</docker_version>
        <opencl_cpu_prop><platform_vendor>Intel</platform_vendor><opencl_cpu_info>
        <opencl_device_version>OpenCL 2.1 (Build 0)</opencl_device_version>
        <opencl_driver_version>18.1.0</opencl_driver_version></opencl_cpu_info></opencl_cpu_prop>
        <wsl><distro><disallowed/></distro><distro><libc_version>2.36</libc_version>
        <docker_version>5</docker_version><wsl_gpu><name>nvidia</name></wsl_gpu></distro></wsl>"""
    )
    assert (host.opencl_cpus, host.distros) == ([OpenCl(201, 1810, False)], [DISTRO])
    assert (host.has_docker, host.virtualbox_version) == (True, "7.0.14")


def write(tmp_path, *classes):
    path = tmp_path / "plan_class_spec.xml"
    listed = "".join(f"<plan_class>\n{each}</plan_class>\n" for each in classes)
    path.write_text(f"<plan_classes>\n<!-- a comment -->\n{listed}</plan_classes>")
    return path


@pytest.mark.parametrize(
    ("xml", "said"),
    [
        (
            "<min_gpu_ram>1</min_gpu_ram>",
            "line 4: unknown tag <min_gpu_ram>; did you mean 'min_gpu_ram_mb'",
        ),
        ("<min_ncpus>many</min_ncpus>", "min_ncpus"),
        ("<os_regex>(</os_regex>", "not a regular expression"),
        ("<min_batch>5</min_batch><max_batch>4</max_batch>", "no host can match"),
        ("<gpu_type>nvida</gpu_type>", "did you mean 'nvidia'"),
        ("<min_gpu_ram_mb>100</min_gpu_ram_mb>", "needs a gpu_type"),
        ("<min_nvidia_compcap>8.6</min_nvidia_compcap>", "whole number, not '8.6'"),
        ("<cuda/>", "needs <gpu_type>nvidia"),
        ("<name>again</name>", "given twice"),
        ("<open>", "is not XML"),
    ],
)
def test_a_mistake_in_a_file_is_named(tmp_path, xml, said):
    with pytest.raises(MingaError, match=said):
        read_plan_classes(write(tmp_path, f"<name>x</name>{xml}"))


def test_a_loaded_class_governs_dispatch_and_can_change_while_jobs_wait(start_server, tmp_path):
    server = start_server()
    minga = Commands(server.folder.root)
    wide = "<name>wide</name><max_threads>4</max_threads><min_ncpus>{}</min_ncpus>"
    assert "Loaded wide" in minga("plan-class", "add", write(tmp_path, wide.format(16)))
    server.add_app([f"1.0/{LINUX}__wide"])
    server.submit()
    client = server.client(cpus=8)
    assert "needs 16 CPUs, and BOINC may use 8" in client.call(cpu=8).messages[0]
    server.project.add_plan_classes(write(tmp_path, wide.format(2)))
    assert client.call(cpu=8)["app_version/avg_ncpus"] == "4.000000"
    assert {"name": "wide", "resource": "cpu", "is_built_in": False} in minga.json(
        "plan-class", "list"
    )
    with pytest.raises(MingaError, match="cannot change"):
        server.project.add_plan_classes(
            write(tmp_path, "<name>wide</name><gpu_type>amd</gpu_type>")
        )


def test_a_class_for_some_jobs_or_batches(start_server, tmp_path):
    server = start_server()
    ranges = "<name>some</name><min_wu_id>3</min_wu_id><max_batch>1</max_batch>"
    server.project.add_plan_classes(write(tmp_path, ranges))
    server.add_app([f"1.0/{LINUX}__some"])
    server.submit(4), server.submit(4, batch="later")
    tasks = server.client(cpus=8).call(cpu=8).tasks
    assert [task.workunit for task in tasks] == ["job2_j3", "job3_j4"]


def others(name):
    return {
        s.name: s
        for s in read_plan_classes(OTHERS / "plan-classes" / f"{name}.plan_class_spec.xml")
    }


@needs_others
def test_other_projects_classes_pick_the_right_hosts():
    minecraft = others("minecraft")
    assert [lack(spec) for spec in minecraft.values()] == [None] * 4
    assert lack(minecraft["cuda"], card={"driver_version": 39000})
    assert lack(minecraft["opencl_nvidia"], card={"driver_version": 39000}) is None
    assert lack(minecraft["opencl_amd"], card={"opencl": OpenCl(102, 0, True)})

    [cuda] = others("fifth42-cuda").values()
    current = {"driver_version": 58065, "cuda_version": 13000}
    assert (bool(lack(cuda)), lack(cuda, card=current)) == (True, None)
    assert lack(cuda, card=current | {"compute_capability": 809})

    [vbox] = others("boinc2docker").values()
    assert (bool(lack(vbox)), lack(vbox, **VBOX)) == (True, None)
    assert PlanClass(vbox).usage(hardware(vbox, cpus=48, **VBOX)).cpus == 32

    host_info = (OTHERS / "host-info/android-8.2.9.host_info.xml").read_bytes()
    android = parse_request(b"<scheduler_request>\n%s\n</scheduler_request>" % host_info).profile
    for version, expected in [
        (android.os_version, {"android_arm_pie"}),
        ("3.4.0 (Android 4.0.4)", {"android_arm_pie_old_client", "android_arm_non_pie"}),
        ("Debian GNU/Linux 12 [6.1.0|libc 2.36]", set()),
    ]:
        assert {
            n for n, spec in others("pogs").items() if not lack(spec, os_version=version)
        } == expected
