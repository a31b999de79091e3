"""What this machine remembers of other hosts: where each job is, and where each caller has jobs.

A record is a symbolic link, which one system call reads and which needs no lock. The hosts hold the truth, so a
record that cannot be written costs only a search.
"""

import os
import sys
import time
from _blake2 import blake2s

from sub_claude import paths, wire
from sub_claude.fleet.project import project_of
lazy from sub_claude.client import Client, Job
lazy from sub_claude.hosts.registry import Host
lazy from sub_claude.terminal.processes import started_at

ID_CHARACTERS = 8
SECONDS_TO_REMEMBER_SILENCE = 120


def is_start_of_id(reference: str) -> bool:
    return 0 < len(reference) <= ID_CHARACTERS and not reference.strip("0123456789abcdef")


def is_id(reference: str) -> bool:
    return len(reference) == ID_CHARACTERS and is_start_of_id(reference)


class Records:
    def __init__(self, client: Client) -> None:
        self._folder = os.path.join(paths.state_dir(client.env), "hosts")
        self._cwd, origin = client.cwd, client.origin()
        self._local_name: str = origin["caller"] or self._name_session(origin["session"])
        self._own = f"callers/{_digest(self._local_name)}"

    def caller(self) -> str:
        """As hosts know us. Callers of one name on two machines stay apart, and a new hostname changes nothing."""
        if self._get("machine") is None:
            self._put("machine", f"{os.uname().nodename}-{os.urandom(4).hex()}", replace=False)
        return f"{self._local_name}/{self._get('machine')}"

    def _name_session(self, session: int) -> str:
        """Session numbers are reused, so the name has when the leader started, remembered past the leader's end."""
        known, started = self._get(f"sessions/{session}"), _started(session)
        if started and started != known:
            self._put(f"sessions/{session}", started)
        return f"session:{session}@{started or known or 0}"

    def link_to(self, host: Host) -> str:
        return f"{self._folder}/links/{_digest(host.name, host.destination, host.bin, wire.VERSION)}"

    def hang_up(self, host: Host) -> None:
        """A link ends when it finds its record gone."""
        _remove(self.link_to(host))

    def host_of(self, reference: str) -> str | None:
        """For an id, or a name that was given on this machine."""
        if is_id(reference) and (host := self._get(f"jobs/{reference}")):
            return host
        return next(filter(None, map(self._get, self._name_records(reference))), None)

    def hosts_with_prefix(self, prefix: str) -> set[str]:
        ids = [job for job in self._list("jobs") if job.startswith(prefix)] if is_start_of_id(prefix) else []
        return set(filter(None, map(self.host_of, ids)))

    def place_job(self, job: str, host: str) -> None:
        if is_id(job):
            self._put(f"jobs/{job}", host)

    def place_name(self, name: str, host: str) -> None:
        for record in self._name_records(name):
            self._put(record, host)

    def _name_records(self, name: str) -> list[str]:
        """In the order in which a daemon prefers jobs of one name: this project's, then the caller's."""
        in_project = f"names/{_digest(project_of(self._cwd), name)}"
        return [f"{self._own}/{in_project}", in_project, f"{self._own}/names/{_digest(name)}"]

    def use(self, host: str) -> None:
        if not self._get(f"{self._own}/hosts/{host}"):
            self._put(f"{self._own}/hosts/{host}", host)

    def used_hosts(self) -> list[str]:
        return self._list(f"{self._own}/hosts")

    def expect(self, job: Job, host: str) -> None:
        """Until its result has been printed, a bare wait stays for the host even while it is out of reach."""
        if is_id(job["id"]):
            self.place_job(job["id"], host)
            self._put(f"{self._own}/expected/{host}/{job['id']}", host)

    def expected_from(self, host: str) -> list[str]:
        return self._list(f"{self._own}/expected/{host}")

    def received(self, job: str, host: str) -> None:
        if is_id(job):
            _remove(f"{self._folder}/{self._own}/expected/{host}/{job}")

    def forget_job(self, job: str, host: str) -> None:
        self.received(job, host)
        if is_id(job):
            _remove(f"{self._folder}/jobs/{job}")

    def is_silent(self, host: str) -> bool:
        return 0 <= time.time() - int(self._get(f"silent/{host}") or 0) < SECONDS_TO_REMEMBER_SILENCE

    def set_silent(self, host: str, is_silent: bool) -> None:
        if not is_silent:
            _remove(f"{self._folder}/silent/{host}")
        elif not self.is_silent(host):
            self._put(f"silent/{host}", str(int(time.time())))

    def _get(self, record: str) -> str | None:
        try:
            return os.readlink(f"{self._folder}/{record}")
        except OSError:
            return None

    def _list(self, folder: str) -> list[str]:
        try:
            return os.listdir(f"{self._folder}/{folder}")
        except OSError:
            return []

    def _put(self, record: str, value: str, replace: bool = True) -> None:
        path, draft = f"{self._folder}/{record}", f"{self._folder}/.{os.urandom(8).hex()}"
        try:
            for folder in (os.path.dirname(self._folder), os.path.dirname(path)):
                os.makedirs(folder, mode=0o700, exist_ok=True)
            os.symlink(value, draft if replace else path)
            if replace:
                os.replace(draft, path)
        except OSError:
            _remove(draft)


def _remove(path: str) -> None:
    try:  # noqa: SIM105  # contextlib is slow to import.
        os.unlink(path)
    except OSError:
        pass


def _digest(*parts: str) -> str:
    return blake2s(wire.dumps(parts).encode(), digest_size=8).hexdigest()


def _started(pid: int) -> str | None:
    if sys.platform != "linux":
        started = started_at(pid) if pid > 0 else None
        return None if started is None else f"{started:.0f}"
    try:
        with open(f"/proc/{pid}/stat", "rb") as file:  # psutil takes longer to import than a remote call does to run.
            return file.read().rpartition(b")")[2].split()[19].decode()
    except OSError, IndexError:
        return None
