"""Rounds of work over the wire, with chosen times and peaks."""

from minga.simulation.messages import Finished
from minga.units import DAY


def sent_with(reply, tag):
    return [float(unit.findtext(tag)) for unit in reply.root.iterchildren("workunit")]


def run_round(server, clients, outcome, tasks=1, days=1, **idle):
    """Each client fetches, and reports `outcome(client, task, bounds)`. Return how many tasks."""
    count, bounds = 0, {}
    for client in clients:
        reply = client.call(**idle or {"cpu": tasks})
        units = {unit.findtext("name"): unit for unit in reply.root.iterchildren("workunit")}
        for task in reply.tasks:
            bounds[task.name] = {
                each.tag.removeprefix("rsc_"): float(each.text)
                for each in units[task.workunit]
                if each.tag.startswith("rsc_")
            }
    server.age_tasks(days * DAY)
    for client in clients:
        for task in list(client.held.values()):
            details = outcome(client, task, bounds.get(task.name))
            output = details.pop("output", b"HELLO")
            is_success = not details.get("exit_status")
            finished = Finished(task, state=5 if is_success else 3, **details)
            client.finish(finished, {"out": output} if is_success else {})
            count += 1
        client.call()
    server.run("credit")
    return count


def taking(seconds, **details):
    return lambda *_: {"elapsed_time": seconds, **details}
