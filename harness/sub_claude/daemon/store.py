"""The SQLite store. Writes are gathered and committed together, and kept for another try when the disk is full."""

import contextlib
import secrets
import sqlite3
from collections.abc import Iterator
from typing import Any

import msgspec

from sub_claude.core.job import ENDED, Entry, Job, Prompt, Turn
from sub_claude.errors import CannotWrite, SubClaudeError

SCHEMA_VERSION = 1
EVENTS_KEPT = 100_000
_SCHEMA = """
CREATE TABLE jobs (
    seq INTEGER PRIMARY KEY, id TEXT NOT NULL UNIQUE, pool TEXT NOT NULL, caller TEXT NOT NULL, parent TEXT,
    name TEXT, active INTEGER NOT NULL, unread INTEGER NOT NULL, updated_at REAL NOT NULL, trimmed INTEGER NOT NULL,
    extra_env TEXT, record BLOB NOT NULL);
CREATE INDEX jobs_by_extra_env ON jobs (extra_env) WHERE extra_env IS NOT NULL;
CREATE INDEX jobs_by_pool ON jobs (pool);
CREATE INDEX jobs_by_caller ON jobs (caller);
CREATE INDEX jobs_by_parent ON jobs (parent) WHERE parent IS NOT NULL;
CREATE INDEX jobs_by_name ON jobs (name) WHERE name IS NOT NULL;
CREATE INDEX jobs_active ON jobs (active) WHERE active;
CREATE INDEX jobs_unread ON jobs (caller, updated_at) WHERE unread;
CREATE INDEX jobs_untrimmed ON jobs (updated_at) WHERE NOT trimmed;
CREATE TABLE turns (job TEXT, number INTEGER, record BLOB NOT NULL, PRIMARY KEY (job, number));
CREATE TABLE prompts (job TEXT, number INTEGER, record BLOB NOT NULL, PRIMARY KEY (job, number));
CREATE TABLE submissions (key TEXT PRIMARY KEY, job TEXT NOT NULL, number INTEGER NOT NULL);
CREATE INDEX submissions_by_job ON submissions (job);
CREATE TABLE entries (seq INTEGER PRIMARY KEY, job TEXT NOT NULL, kind TEXT NOT NULL, text TEXT NOT NULL);
CREATE INDEX entries_by_job ON entries (job);
CREATE TABLE screens (job TEXT PRIMARY KEY, text TEXT NOT NULL);
CREATE TABLE events (seq INTEGER PRIMARY KEY, record BLOB NOT NULL);
CREATE TABLE records (kind TEXT, key TEXT, record BLOB NOT NULL, PRIMARY KEY (kind, key));
"""
_encode = msgspec.json.Encoder().encode
_decode_job = msgspec.json.Decoder(Job).decode


class Store:
    def __init__(self, path: str) -> None:
        self._path = path
        self._unwritten: list[tuple[str, tuple[object, ...]]] = []
        self._staged = 0  # So many of them are in the open transaction.
        self.trouble: SubClaudeError | None = None  # Why the last commit failed.
        with self._explaining_errors():
            self._db = sqlite3.connect(path, isolation_level=None)
            version = self._db.execute("PRAGMA user_version").fetchone()[0]
            if version > SCHEMA_VERSION:
                raise SubClaudeError("store", f"{path} was written by a newer sub-claude; upgrade this one")
            self._db.executescript(
                "PRAGMA auto_vacuum = INCREMENTAL; PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL;"
                "PRAGMA journal_size_limit = 8000000;"
                "PRAGMA temp_store = MEMORY; PRAGMA cache_spill = 16384;"  # Up to 64 MB is staged without the disk.
            )
            if version == 0:
                self._db.executescript(f"BEGIN; {_SCHEMA} PRAGMA user_version = {SCHEMA_VERSION}; COMMIT;")
        self.salt = self.records("meta", str).get("salt") or secrets.token_hex(16)
        self.put_record("meta", "salt", self.salt)
        self.commit()

    def close(self) -> None:
        self.commit()
        self._db.close()

    @contextlib.contextmanager
    def _explaining_errors(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.DatabaseError, msgspec.DecodeError) as error:
            problem = f"cannot use {self._path} ({error})"
            if isinstance(error, sqlite3.OperationalError):
                raise CannotWrite(
                    "store", f"{problem}; check that its disk has room and that it can be written"
                ) from error
            advice = "it is damaged and was left as it is: restore it, or move it away to start with no jobs"
            raise SubClaudeError("store", f"{problem}; {advice}") from error

    def _read(self, query: str, *values: object, commits: bool = True) -> list[Any]:
        """Sees every write, also those that wait for room."""
        if commits and not self.trouble:
            self.commit()
        with self._explaining_errors():
            self._stage()
            return self._db.execute(query, values).fetchall()

    def _stage(self) -> None:
        if not self._db.in_transaction:  # A failure rolls it back.
            self._staged = 0
        try:
            for statement, values in self._unwritten[self._staged :]:
                if not self._db.in_transaction:
                    self._db.execute("BEGIN")
                self._db.execute(statement, values)
        except Exception:
            self._db.rollback()
            raise
        self._staged = len(self._unwritten)

    def _write(self, statement: str, *values: object) -> None:
        for value in values:
            if isinstance(value, str) and not value.isascii():
                value.encode()  # What cannot be stored must fail here, and not in every later commit.
        self._unwritten.append((statement, values))

    def commit(self) -> None:
        """Sets `trouble` and does not raise: jobs in flight go on, and their writes wait here."""
        if not self._unwritten:
            return
        try:
            with self._explaining_errors(), self._db:
                self._stage()
        except SubClaudeError as error:
            self.trouble = error
        else:
            self._unwritten, self.trouble = [], None

    def require_committed(self) -> None:
        self.commit()
        if self.trouble:
            raise self.trouble

    def waits_for_room(self) -> bool:
        """Whether, after another try, there are still writes that only memory holds."""
        self.commit()
        return isinstance(self.trouble, CannotWrite)

    @contextlib.contextmanager
    def all_or_nothing(self) -> Iterator[None]:
        """For new work, which is refused and not kept if it cannot be stored."""
        self.require_committed()
        try:
            yield
            self.require_committed()
        finally:
            self._db.rollback()
            self._unwritten, self.trouble = [], None

    def put_job(self, job: Job) -> None:
        self._write(
            "INSERT INTO jobs VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?, 0, ?, ?) ON CONFLICT (id) DO UPDATE SET"
            " active = excluded.active, unread = excluded.unread, updated_at = excluded.updated_at, trimmed = 0,"
            " extra_env = excluded.extra_env, record = excluded.record",
            *(job.id, job.pool, job.caller, job.parent, job.options.name),
            *(job.state not in ENDED, job.unread, job.updated_at, job.extra_env, _encode(job)),
        )

    def jobs(self, where: str, *values: object) -> list[Job]:
        rows = self._read(f"SELECT record FROM jobs WHERE {where}", *values)
        with self._explaining_errors():
            return [_decode_job(record) for (record,) in rows]

    def job_ids(self, where: str, *values: object) -> list[str]:
        return [job for (job,) in self._read(f"SELECT id FROM jobs WHERE {where}", *values)]

    def forget(self, job: str) -> None:
        self._write("DELETE FROM jobs WHERE id = ?", job)
        for table in ("turns", "prompts", "submissions", "entries", "screens"):
            self._write(f"DELETE FROM {table} WHERE job = ?", job)

    def put_turn(self, job: str, turn: Turn) -> None:
        self._write("REPLACE INTO turns VALUES (?, ?, ?)", job, turn.number, _encode(turn))

    def turn(self, job: str, number: int) -> Turn:
        return self._numbered("turns", job, number, Turn)

    def put_prompt(self, job: str, number: int, prompt: Prompt, key: str | None) -> None:
        self._write("INSERT INTO prompts VALUES (?, ?, ?)", job, number, _encode(prompt))
        if key:
            self._write("INSERT INTO submissions VALUES (?, ?, ?)", key, job, number)

    def prompt(self, job: str, number: int) -> Prompt:
        return self._numbered("prompts", job, number, Prompt)

    def drop_prompt(self, job: str, number: int) -> None:
        self._write("DELETE FROM prompts WHERE job = ? AND number = ?", job, number)

    def _numbered[T](self, table: str, job: str, number: int, kind: type[T]) -> T:
        # Ending a turn reads it, and a whole queue's end must not take a commit for each job.
        rows = self._read(f"SELECT record FROM {table} WHERE job = ? AND number = ?", job, number, commits=False)
        if not rows:
            raise SubClaudeError("unknown_id", f"job {job} has no turn {number}")
        with self._explaining_errors():
            return msgspec.json.decode(rows[0][0], type=kind)

    def submission(self, key: str | None) -> tuple[str, int] | None:
        """The job and turn that an earlier request with this key made."""
        rows = self._read("SELECT job, number FROM submissions WHERE key = ?", key) if key else []
        return rows[0] if rows else None

    def add_entry(self, job: str, entry: Entry) -> None:
        self._write("INSERT INTO entries VALUES (NULL, ?, ?, ?)", job, entry.kind, entry.text)

    def entries(self, job: str, after: int = 0) -> list[Entry]:
        rows = self._read("SELECT kind, text FROM entries WHERE job = ? AND seq > ? ORDER BY seq", job, after)
        return [Entry(*row) for row in rows]

    def last_entry(self, job: str) -> int:
        """Its position, for `entries`."""
        return int(self._read("SELECT max(seq) FROM entries WHERE job = ?", job)[0][0] or 0)

    def put_screen(self, job: str, text: str) -> None:
        self._write("REPLACE INTO screens VALUES (?, ?)", job, text)

    def drop_screen(self, job: str) -> None:
        self._write("DELETE FROM screens WHERE job = ?", job)

    def screen(self, job: str) -> str | None:
        return next((text for (text,) in self._read("SELECT text FROM screens WHERE job = ?", job)), None)

    def add_event(self, event: dict[str, object]) -> None:
        self._write("INSERT INTO events VALUES (NULL, ?)", _encode(event))

    def events(self, after: int) -> list[dict[str, Any]]:
        rows = self._read("SELECT seq, record FROM events WHERE seq > ? ORDER BY seq LIMIT 1000", after)
        return [{"seq": seq, **msgspec.json.decode(record)} for seq, record in rows]

    def put_record(self, kind: str, key: str, record: object) -> None:
        self._write("REPLACE INTO records VALUES (?, ?, ?)", kind, key, _encode(record))

    def drop_record(self, kind: str, key: str) -> None:
        self._write("DELETE FROM records WHERE kind = ? AND key = ?", kind, key)

    def records[T](self, kind: str, shape: type[T]) -> dict[str, T]:
        rows = self._read("SELECT key, record FROM records WHERE kind = ?", kind)
        with self._explaining_errors():
            return {key: msgspec.json.decode(record, type=shape) for key, record in rows}

    def trim(self, before: float) -> bool:
        """Drops the screens and tool output of a batch of old jobs. True while there may be more."""
        old = self._read("SELECT id FROM jobs WHERE NOT trimmed AND updated_at < ? AND NOT active LIMIT 200", before)
        for (job,) in old:
            self.drop_screen(job)
            self._write("DELETE FROM entries WHERE job = ? AND kind NOT IN ('prompt', 'text')", job)
            self._write("UPDATE jobs SET trimmed = 1 WHERE id = ?", job)
        self._write("DELETE FROM events WHERE seq <= (SELECT max(seq) FROM events) - ?", EVENTS_KEPT)
        self._read("PRAGMA incremental_vacuum(2000)")
        return bool(old) and not self.trouble
