"""Another machine for a `Fleet`: a second fleet behind a real sshd on loopback, on a wire that can be cut.

ssh ignores $HOME, so the caller's PATH gets an `ssh` that passes a throwaway configuration to the real one.
"""

import contextlib
import getpass
import os
import select
import shlex
import shutil
import socket
import subprocess
import threading
import time
from pathlib import Path
from typing import Self

import psutil

from fake_claude.fleet import Fleet, PathLike

_PRIVILEGE_SEPARATION_DIRECTORY = "/run/sshd"


class SshdMissing(RuntimeError):
    """OpenSSH's server or client is not installed."""


def find_sshd() -> str:
    found = shutil.which("sshd", path=f"{os.environ.get('PATH', '')}:/usr/sbin:/usr/local/sbin")
    if not (found and shutil.which("ssh") and shutil.which("ssh-keygen")):
        raise SshdMissing("OpenSSH is needed to test hosts; install openssh-server")
    return found


class Wire:
    """A TCP port in front of another."""

    def __init__(self, target: int) -> None:
        self._target, self._listener = target, socket.create_server(("127.0.0.1", 0))
        self.port: int = self._listener.getsockname()[1]
        self.connections = 0
        self.is_down = False  # New connections are closed at once.
        self.loses_requests = self.loses_replies = False  # With both, it is a network that has gone silent.
        self.cuts_after: int | None = None  # So many more bytes of replies.
        self.delay = 0.0  # Seconds, before each piece of a reply.
        self._ends: set[socket.socket] = set()
        self._accepting = threading.Thread(target=self._accept, daemon=True)
        self._is_closed = False
        self._accepting.start()

    def cut(self, stay_down: bool = False) -> None:
        self.is_down = stay_down
        for end in list(self._ends):
            with contextlib.suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)
        self.loses_requests = self.loses_replies = False

    def close(self) -> None:
        self._is_closed = True
        socket.create_connection(("127.0.0.1", self.port)).close()
        self._accepting.join()
        self._listener.close()
        self.cut(stay_down=True)

    def _accept(self) -> None:
        while not self._is_closed:
            near = self._listener.accept()[0]
            self.connections += 1
            if self.is_down or self._is_closed:
                near.close()
            else:
                self._ends.add(near)
                threading.Thread(target=self._carry, args=(near,), daemon=True).start()

    def _carry(self, near: socket.socket) -> None:
        with contextlib.suppress(OSError), near, socket.create_connection(("127.0.0.1", self._target)) as far:
            for end in (near, far):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while data := (source := select.select([near, far], [], [])[0][0]).recv(2**16):
                if source is far and self.cuts_after is not None:
                    self.cuts_after -= len(data)
                    if self.cuts_after < 0:
                        self.cuts_after = None
                        break
                time.sleep(self.delay if source is far else 0)
                if not (self.loses_requests if source is near else self.loses_replies):
                    (far if source is near else near).sendall(data)
        self._ends.discard(near)


class SshHost:
    """`ssh NAME` from `caller` reaches `self.fleet`, which has a home, daemon, project and API of its own."""

    def __init__(self, caller: Fleet, name: str, claude: PathLike | None = None) -> None:
        sshd = find_sshd()
        self.name, self._caller, self._client_side = name, caller, _prepare_client(caller)
        with contextlib.ExitStack() as stack:
            self.fleet = stack.enter_context(Fleet(caller.root / name, claude))
            self.root = self.fleet.root
            port = self._start_sshd(sshd, stack)
            self.wire = stack.enter_context(contextlib.closing(Wire(port)))
            self.known_hosts = self.root / "known_hosts"
            self.known_hosts.write_text(f"{name} {(self.root / 'host_key.pub').read_text()}")
            self.ssh_config = self._client_side / f"{name}.conf"
            self.ssh_config.write_text(
                f"Host {name}\nHostName 127.0.0.1\nPort {self.wire.port}\nHostKeyAlias {name}\nProxyCommand none\n"
                f'UserKnownHostsFile "{self.known_hosts}"\n'
            )
            self._stack = stack.pop_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def add(self) -> Self:
        """Runs `host add`, with the caller's project mapped to this one's."""
        self._caller.run("host", "add", self.name, "--map", f"{self._caller.project}={self.fleet.project}")
        return self

    def close(self) -> None:
        self._stack.close()
        self._caller.wait_until(lambda: not self.links())

    def links(self) -> list[psutil.Process]:
        """The caller's processes that keep a connection to this host."""
        return [
            process
            for process in psutil.process_iter(["cmdline"])
            if (words := process.info["cmdline"] or [])[3:4] == ["sub_claude.hosts.link"]
            and words[4].startswith(f"{self._caller.root}/")
            and words[5] == self.name
        ]

    def _start_sshd(self, sshd: str, stack: contextlib.ExitStack) -> int:
        _make_key(self.root / "host_key")
        if os.getuid() == 0 and os.uname().sysname == "Linux":
            os.makedirs(_PRIVILEGE_SEPARATION_DIRECTORY, exist_ok=True)  # Its service unit would make this.
        self.authorized_keys = self.root / "authorized_keys"
        shutil.copy(self._client_side / "key.pub", self.authorized_keys)
        variables = " ".join(f'"{name}={value}"' for name, value in self.fleet.env.items())
        config, log = self.root / "sshd_config", self.root / "sshd.log"
        config.write_text(
            f'ListenAddress 127.0.0.1\nHostKey "{self.root}/host_key"\nAuthorizedKeysFile "{self.authorized_keys}"\n'
            "PidFile none\nStrictModes no\nUsePAM no\nPasswordAuthentication no\nKbdInteractiveAuthentication no\n"
            f"PermitUserRC no\nPrintLastLog no\nPrintMotd no\nAcceptEnv *\nSetEnv {variables}\n"
        )
        while True:  # Another process may take the port between our look and its start.
            with socket.create_server(("127.0.0.1", 0)) as probe:
                port: int = probe.getsockname()[1]
            log.write_text("")
            self._sshd = subprocess.Popen([sshd, "-D", "-f", config, "-E", log, "-p", str(port)], env={})
            stack.callback(self._sshd.wait)
            stack.callback(self._sshd.terminate)
            self.fleet.wait_until(lambda: "Server listening" in log.read_text() or self._sshd.poll() is not None)
            if self._sshd.poll() is None:
                return port
            if "Address already in use" not in log.read_text():
                raise RuntimeError(f"sshd did not start:\n{log.read_text()}")


def _prepare_client(caller: Fleet) -> Path:
    folder = caller.root / "ssh"
    if not folder.exists():
        folder.mkdir()
        _make_key(folder / "key")
        (folder / "config").write_text(
            f'Include "{folder}/*.conf"\nHost *\nUser {getpass.getuser()}\nIdentityFile "{folder}/key"\n'
            "IdentitiesOnly yes\nIdentityAgent none\nUpdateHostKeys no\nKexAlgorithms curve25519-sha256\n"
            "UserKnownHostsFile /dev/null\nGlobalKnownHostsFile /dev/null\n"
            "ProxyCommand false\n"  # So that any other name leads nowhere.
        )
        command = shlex.join([str(shutil.which("ssh")), "-F", str(folder / "config")])
        (folder / "ssh").write_text(f'#!/bin/sh\nexec {command} "$@"\n')
        (folder / "ssh").chmod(0o755)
        caller.env["PATH"] = f"{folder}:{caller.env['PATH']}"
    return folder


def _make_key(path: Path) -> None:
    subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-C", "throwaway", "-f", path], check=True)
