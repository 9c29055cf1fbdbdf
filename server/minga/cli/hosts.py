"""`minga host`."""

import typer

from minga.cli.output import Json, local_time, print_json_list, print_long_table
from minga.sdk.project import Project

commands = typer.Typer(help="List and trust volunteers' computers.", no_args_is_help=True)


@commands.command("list")
def list_hosts(as_json: Json = False) -> None:
    """List the computers that have attached."""
    hosts = Project().hosts()
    if as_json:
        return print_json_list(hosts)
    return print_long_table(
        ["id", "name", "volunteer", "trusted", "platform", "cpus", "gpus", "credit", "last seen"],
        (
            [
                *(host.id, host.name, host.volunteer, "yes" if host.is_trusted else "no"),
                *(host.platform, host.cpus, ", ".join(host.gpus) or "-", f"{host.credit:,.2f}"),
                local_time(host.seen_at),
            ]
            for host in hosts
        ),
    )


@commands.command()
def trust(host_id: int) -> None:
    """Accept this computer's results without a second opinion."""
    Project().trust_host(host_id)
    print(f"Host {host_id} is trusted")


@commands.command()
def untrust(host_id: int) -> None:
    """Have this computer's results confirmed again from now on."""
    Project().trust_host(host_id, is_trusted=False)
    print(f"Host {host_id} is not trusted")


@commands.command()
def reset(host_id: int) -> None:
    """Send it work as to a new host, once it has been mended."""
    Project().reset_host(host_id)
    print(f"Host {host_id} has its quotas back, and will be tried with every version again")
