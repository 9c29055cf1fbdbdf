"""What the simulated hosts send, as bytes to be filled in."""

import hashlib

HOST_FLOPS = 5e9
CPUS = 8

LINUX = (
    b"x86_64-pc-linux-gnu",
    b"Linux Debian",
    b"Debian GNU/Linux 12 (bookworm) [6.1.0|libc 2.36]",
)
WINDOWS = (
    b"windows_x86_64",
    b"Microsoft Windows 11",
    b"Professional x64 Edition, (10.00.22631.00)",
)


def tags(text: str) -> bytes:
    """Turn 'a=1; b=2' into one indented element per line, as the client writes them."""
    pairs = (item.strip().split("=", 1) for item in text.split(";"))
    return "".join(f"    <{key}>{value}</{key}>\n" for key, value in pairs).encode()


VERSION = tags("core_client_major_version=7; core_client_minor_version=20; core_client_release=5")
SHARES = tags("""resource_share_fraction=1.000000; rrs_fraction=1.000000; prrs_fraction=1.000000;
    duration_correction_factor=1.000000; allow_multiple_clients=0; sandbox=0; dont_send_work=0""")
PREFERENCES = tags("""source_project=; mod_time=0.000000; battery_charge_min_pct=90.000000;
    battery_max_temperature=40.000000; run_on_batteries=1; run_if_user_active=1;
    run_gpu_if_user_active=1; suspend_if_no_recent_input=0.000000; suspend_cpu_usage=0.000000;
    start_hour=0.000000; end_hour=0.000000; net_start_hour=0.000000; net_end_hour=0.000000;
    leave_apps_in_memory=0; confirm_before_connecting=1; hangup_if_dialed=0; dont_verify_images=0;
    work_buf_min_days=0.100000; work_buf_additional_days=0.500000; max_ncpus_pct=0.000000;
    cpu_scheduling_period_minutes=60.000000; disk_interval=60.000000; disk_max_used_gb=0.000000;
    disk_max_used_pct=90.000000; disk_min_free_gb=0.100000; vm_max_used_pct=75.000000;
    ram_max_used_busy_pct=50.000000; ram_max_used_idle_pct=90.000000; idle_time_to_run=3.000000;
    max_bytes_sec_up=0.000000; max_bytes_sec_down=0.000000; cpu_usage_limit=100.000000;
    daily_xfer_limit_mb=0.000000; daily_xfer_period_days=0; override_file_present=1;
    network_wifi_only=0""")
TIME_STATS = tags("""on_frac=1.000000; connected_frac=-1.000000;
    cpu_and_network_available_frac=1.000000; active_frac=1.000000; gpu_active_frac=1.000000;
    client_start_time=1700000000.000000; total_start_time=1700000000.000000;
    total_duration=86400.000000; total_active_duration=86400.000000;
    total_gpu_active_duration=86400.000000; previous_uptime=0.000000;
    session_active_duration=86400.000000; session_gpu_active_duration=86400.000000""")
NET_STATS = tags("""bwup=488455.121149; avg_up=42861283.719345; avg_time_up=1700000000.000000;
    bwdown=6163237.855687; avg_down=548022921.574219; avg_time_down=1700000000.000000""")
HARDWARE = tags(
    f"p_ncpus={CPUS}; p_vendor=AuthenticAMD; p_model=AMD Ryzen 7 [Family 25 Model 33 Stepping 0];"
    "p_features=fpu de pse tsc msr pae mce cx8 apic sep mtrr pge mca cmov pat pse36 clflush mmx"
    " fxsr sse sse2 ht syscall nx mmxext fxsr_opt pdpe1gb rdtscp lm constant_tsc rep_good nopl"
    " xtopology nonstop_tsc cpuid extd_apicid pni pclmulqdq ssse3 fma cx16 pcid sse4_1 sse4_2"
    " x2apic movbe popcnt aes xsave avx f16c rdrand lahf_lm cmp_legacy svm extapic cr8_legacy abm"
    " sse4a misalignsse 3dnowprefetch osvw ibs skinit wdt tce topoext perfctr_core perfctr_nb"
    " bpext perfctr_llc mwaitx cpb cat_l3 cdp_l3 hw_pstate ssbd mba ibrs ibpb stibp vmmcall"
    " fsgsbase bmi1 avx2 smep bmi2 erms invpcid cqm rdt_a rdseed adx smap clflushopt clwb sha_ni"
    " xsaveopt xsavec xgetbv1 xsaves clzero irperf xsaveerptr rdpru wbnoinvd arat npt lbrv umip"
    " pku ospke vaes vpclmulqdq rdpid fsrm;"
    f"p_fpops={HOST_FLOPS:f}; p_iops=20000000000.000000; p_membw=1000000000.000000;"
    "p_calculated=1700000000.000000; p_vm_extensions_disabled=0; m_nbytes=34359738368.000000;"
    "m_cache=524288.000000; m_swap=8589934592.000000; d_total=1000000000000.000000;"
    "d_free=800000000000.000000"
)
DISK_USAGE = tags("""d_boinc_used_total=110592000.000000; d_boinc_used_project=8192000.000000;
    d_project_share=700000000000.000000""")
OPENCL = """available=1; half_fp_config=0; single_fp_config=191; double_fp_config=63;
    endian_little=1; execution_capabilities=1; extensions=cl_khr_fp64 cl_khr_icd \
cl_khr_global_int32_base_atomics cl_khr_local_int32_base_atomics cl_khr_byte_addressable_store;"""
GPU_REQUEST = "req_secs=%f; req_instances=%f; estimated_delay=0.000000;"
COPROCS = {
    "nvidia": b"<coproc_cuda>\n%s<coproc_opencl>\n%s</coproc_opencl>\n</coproc_cuda>\n"
    % (
        tags(f"""count=1; name=NVIDIA GeForce RTX 3060; available_ram=12622168064.000000;
            have_cuda=1; have_opencl=1; {GPU_REQUEST} peak_flops=12737536000000.000000;
            cudaVersion=12040; drvVersion=55054; totalGlobalMem=12622168064.000000;
            sharedMemPerBlock=49152.000000; regsPerBlock=65536; warpSize=32;
            memPitch=2147483647.000000; maxThreadsPerBlock=1024; maxThreadsDim=1024 1024 64;
            maxGridSize=2147483647 65535 65535; clockRate=1777000; totalConstMem=65536.000000;
            major=8; minor=6; textureAlignment=512.000000; deviceOverlap=1;
            multiProcessorCount=28"""),
        tags(f"""name=NVIDIA GeForce RTX 3060; vendor=NVIDIA Corporation; vendor_id=4318; {OPENCL}
            global_mem_size=12622168064; local_mem_size=49152; max_clock_frequency=1777;
            max_compute_units=28; nv_compute_capability_major=8; nv_compute_capability_minor=6;
            amd_simd_per_compute_unit=0; amd_simd_width=0; amd_simd_instruction_width=0;
            opencl_platform_version=OpenCL 3.0 CUDA 12.4.89;
            opencl_device_version=OpenCL 3.0 CUDA; opencl_driver_version=550.54.14"""),
    ),
    "amd": b"<coproc_ati>\n%s<coproc_opencl>\n%s</coproc_opencl>\n</coproc_ati>\n"
    % (
        tags(f"""count=1; name=AMD Radeon RX 6700 XT; available_ram=12868124672.000000;
            have_cal=0; have_opencl=1; {GPU_REQUEST} peak_flops=13214720000000.000000;
            CALVersion=; target=0; localRAM=12272; uncachedRemoteRAM=0; cachedRemoteRAM=0;
            engineClock=2581; memoryClock=0; wavefrontSize=0; numberOfSIMD=0; doublePrecision=0;
            pitch_alignment=0; surface_alignment=0; maxResource1DWidth=0; maxResource2DWidth=0;
            maxResource2DHeight=0"""),
        tags(f"""name=AMD Radeon RX 6700 XT; vendor=Advanced Micro Devices, Inc.; vendor_id=4098;
            {OPENCL} global_mem_size=12868124672; local_mem_size=65536; max_clock_frequency=2581;
            max_compute_units=40; nv_compute_capability_major=0; nv_compute_capability_minor=0;
            amd_simd_per_compute_unit=2; amd_simd_width=32; amd_simd_instruction_width=1;
            opencl_platform_version=OpenCL 2.1 AMD-APP (3602.0); opencl_device_version=OpenCL 2.0;
            opencl_driver_version=3602.0 (HSA1.1,LC)"""),
    ),
}
COPROC_TYPES = {"nvidia": b"NVIDIA", "amd": b"ATI"}
HEAD = (
    b"<scheduler_request>\n"
    + tags("authenticator=%s; hostid=%d; rpc_seqno=%d")
    + VERSION
    + SHARES
    + tags("""work_req_seconds=%f; cpu_req_secs=%f; cpu_req_instances=%f; estimated_delay=0.000000;
        client_cap_plan_class=1; platform_name=%s""")
    + b"%s<working_global_preferences>\n<global_preferences>\n"
    + PREFERENCES
    + b"</global_preferences>\n</working_global_preferences>\n"
    + b"<cross_project_id>%s</cross_project_id>\n<time_stats>\n"
    + TIME_STATS
    + b"    <now>%f</now>\n</time_stats>\n<net_stats>\n"
    + NET_STATS
    + b"</net_stats>\n<host_info>\n"
    + tags("timezone=0; domain_name=host%d; ip_addr=192.0.2.1; host_cpid=%s")
    + HARDWARE
    + tags("os_name=%s; os_version=%s; n_usable_coprocs=%d; wsl_available=0")
    + b"</host_info>\n<disk_usage>\n"
    + DISK_USAGE
    + b"</disk_usage>\n"
)
STDERR = b"".join(b"step %02d of 24: residual 1.0e-06, saved\n" % step for step in range(1, 25))
RESULT = (
    b"<result>\n"
    + tags("""name=%s; final_cpu_time=%f; final_elapsed_time=%f; exit_status=0; state=5;
        platform=%s; version_num=%d""")
    + b"%s"
    + tags("""final_peak_working_set_size=219516928; final_peak_swap_size=224403456;
        final_peak_disk_usage=20977885; app_version_num=%d""")
    + b"<stderr_out>\n<core_client_version>7.20.5</core_client_version>\n<![CDATA[\n<stderr_txt>\n"
    + STDERR
    + b"\n</stderr_txt>\n]]>\n</stderr_out>\n%s</result>\n"
)
OUTPUT_SIZE = 1024
OUTPUT_INFO = (
    b"<file_info>\n"
    + tags(f"name=%s; nbytes={OUTPUT_SIZE:f}; max_nbytes=%s; md5_cksum=%s; upload_url=%s")
    + b"</file_info>\n"
)
UPLOAD = (
    b"<data_server_request>\n"
    + VERSION
    + b"<file_upload>\n<file_info>\n<name>%s</name>\n<xml_signature>\n%s</xml_signature>\n"
    + b"<max_nbytes>%s</max_nbytes>\n</file_info>\n"
    + f"<nbytes>{OUTPUT_SIZE}</nbytes>\n<md5_cksum>%s</md5_cksum>\n".encode()
    + b"<offset>0</offset>\n<data>\n%s"
)


def output_of(task: str) -> tuple[bytes, bytes]:
    """Its MD5 and content. Each job has its own, so that no server gains by storing one copy."""
    content = hashlib.shake_128(task.rpartition("_")[0].encode()).digest(OUTPUT_SIZE)
    return hashlib.md5(content, usedforsecurity=False).hexdigest().encode(), content
