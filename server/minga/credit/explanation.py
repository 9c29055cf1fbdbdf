"""A grant's inputs, in words."""

from minga.credit.claims import Cap
from minga.jobs.views import Grant
from minga.units import show_duration, show_flops

_CAPS = {
    Cap.NO_BENCHMARK: "Its host has run no benchmark, so the claim is held to the going rate.",
    Cap.UNPROVEN_SPEED: "Its host has yet to show this speed, so beyond the going rate the claim "
    "counts at the usual speed.",
}
_BASES = {
    "fixed": "The app gives a fixed amount for this job.",
    "none": "The app gives no credit.",
    "broadcast": "Nothing checks a broadcast's result, so it earns nothing.",
    "imported": "The BOINC server granted it, before the project moved.",
    "late": "It gets what the job's earlier valid tasks got.",
    "runtime": "The app pays by run time: the mean of the job's claims, leaning to the low ones.",
}


def explain(grant: Grant) -> list[str]:
    if grant.basis not in ("pfc", "runtime"):
        return [_BASES[grant.basis]]
    steps = [
        f"It computed for {show_duration(grant.seconds)}, idle time aside, on devices with a peak "
        f"of {show_flops(grant.peak_flops)}."
    ]
    if grant.basis == "runtime":
        return [*steps, f"That claims {grant.claim:,.6g}.", _BASES["runtime"]]
    settled = "both are measured" if grant.is_normal else "they are still being measured"
    steps.append(
        f"The version's scale was {grant.version_scale:.4g} and the host's "
        f"{grant.host_scale:.4g} ({settled})."
    )
    if grant.cap:
        steps.append(_CAPS[Cap(grant.cap)])
    return [
        *steps,
        f"At 200 for a day at 1 GFLOPS, that claims {grant.claim:,.6g}.",
        "Each of the job's valid tasks gets the mean of their claims, leaning to the going rate "
        f"of {grant.anchor:,.6g}.",
    ]
