"""The pool commands."""

from sub_claude.cli import output, prompts
from sub_claude.cli.parser import Arguments, converted, positive
from sub_claude.client import Client
from sub_claude.errors import SubClaudeError
from sub_claude.plurals import counted


def init(client: Client, arguments: Arguments) -> None:
    settings = arguments.given("size", "idle_timeout", "ttl", "pressure_threshold")
    pool = client.call("pool_init", options=prompts.job_options(arguments), **settings)
    output.result(arguments.json, pool, f"pool initialized ({pool['size']} slots)")
    if len(pool["slots"]) < pool["size"]:
        output.note(f"{len(pool['slots'])} are running; the rest start when quota and max-processes allow")


def resize(client: Client, arguments: Arguments) -> None:
    size = converted("pool resize", positive, arguments.size)
    before = client.call("pool_status")["size"]
    pool = client.call("pool_resize", size=size)
    change = "resized to" if size > before else "shrinking to" if size < before else "already at"
    output.result(arguments.json, pool, f"pool {change} {size} slots")


def status(client: Client, arguments: Arguments) -> None:
    pool = client.call("pool_status")
    lines = [f"Pool: {pool['project']} ({pool['id']}, size {pool['size']}, {pool['state']})", "Slots:"]
    for slot in pool["slots"]:
        job = f"  {slot['job']['id']}  {output.one_line(slot['job']['prompt'])}" if slot["job"] else ""
        profile = f"  [{slot['profile']}]" if slot["profile"] else ""
        lines.append(f"  {slot['slot']}  {slot['state']:<8}  pid {slot['pid'] or '-'}{profile}{job}")
    lines.append(
        f"Queue: {pool['queued']} pending" + (f", {pool['parked']} waiting for a profile" * bool(pool["parked"]))
    )
    lines += [f"  {job['id']}  {output.one_line(job['prompt'])}" for job in pool["queue"]]
    pins = [f"  {slot['job']['id']}  {slot['pinned_for']}s left" for slot in pool["slots"] if slot["pinned_for"]]
    output.result(arguments.json, pool, "\n".join([*lines, f"Pins: {len(pins)} active", *pins]))


def list_pools(client: Client, arguments: Arguments) -> None:
    pools = client.call("pool_list")
    if arguments.json:
        for pool in pools:
            output.json_line(pool)
    elif pools:
        rows = [[p["id"], f"{len(p['slots'])}/{p['size']}", str(p["queued"]), p["state"], p["project"]] for p in pools]
        output.table([["POOL", "SLOTS", "QUEUED", "STATE", "PROJECT"], *rows])
    else:
        output.line("no pools found")


def stop(client: Client, arguments: Arguments) -> None:
    output.result(arguments.json, client.call("pool_stop"), "pool stopped")


def destroy(client: Client, arguments: Arguments) -> None:
    if bool(arguments.pool) == bool(arguments.all):
        raise SubClaudeError("usage", "name one pool from `sub-claude pool list`, or pass --all")
    pools = client.call("pool_destroy", pool=arguments.pool, all=bool(arguments.all))
    for pool in pools:
        output.result(arguments.json, pool, f"pool {pool['id']} destroyed")
    if arguments.all and not arguments.json:
        output.line(f"{counted(len(pools), 'pool')} destroyed")


def collect(client: Client, arguments: Arguments) -> None:
    pools = client.call("pool_gc")
    for pool in pools:
        output.result(arguments.json, pool, f"gc: {pool['id']} {pool['project']} ({counted(pool['jobs'], 'job')})")
    if not arguments.json:
        output.line(f"{counted(len(pools), 'pool')} removed" if pools else "no stale pools found")
