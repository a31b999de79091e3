"""Every request that the daemon takes. `pool_init` on the wire is `PoolInit` here.

A client sends an `Envelope` on one line. The daemon answers with any number of `{"note": text}` and `{"item": value}`
lines, then `{"result": value}` or `{"error": {"code", "message"}}`. A connection carries one request after another.
"""

from typing import Annotated, Any, Literal

import msgspec

from sub_claude.core.config import Profile, Rule
from sub_claude.core.job import Options, Prompt

Verbosity = Literal["response", "conversation", "full", "raw"]
Scope = Literal["own", "tree", "all"]
Seconds = Annotated[float, msgspec.Meta(ge=0)]
Count = Annotated[int, msgspec.Meta(ge=0)]
Size = Annotated[int, msgspec.Meta(ge=1)]
Cells = Annotated[int, msgspec.Meta(ge=1, le=1000)]


class Origin(msgspec.Struct):
    cwd: str
    env: dict[str, str]
    caller: str | None = None
    session: int = 0


class Envelope(msgspec.Struct):
    op: str
    origin: Origin = msgspec.field(name="from")
    fields: dict[str, Any] = {}


class Message(msgspec.Struct, kw_only=True, forbid_unknown_fields=True):
    pass


class AboutJob(Message, kw_only=True):
    job: str  # An id, its start, or a name.


class Start(Message, kw_only=True):
    prompt: Prompt
    options: Options = Options()
    key: str | None = None  # A request that repeats a key gets the first one's job.


class Followup(Start, kw_only=True):
    job: str
    queue: bool = False
    anew: bool = False  # The options replace the job's, as on `start`, and do not add to them.


class Delegate(Start, kw_only=True):
    """The next turn of these profiles' conversation here. With another option than tags, a job of its own."""

    fresh: bool = False


class ResetConversations(Message, kw_only=True):
    worker: str


class Overview(Message, kw_only=True):
    follow: bool = False


class Wait(Message, kw_only=True):
    job: str | None = None  # None: the next job to end whose result nobody has been given.
    turn: int | None = None
    scope: Scope = "own"
    timeout: Seconds | None = None
    verbosity: Verbosity = "response"
    follow: bool = False
    on_limit: Literal["wait", "fail"] | None = None
    usage: bool = False  # Also wait for the turn's tokens and cost, which Claude Code reports a moment later.
    key: str | None = None
    replay: bool = False  # With `follow`: send the text of a turn that has ended, too.
    peek: bool = False  # Leave the result unread, for a client that will send `MarkRead` once it has it.


class MarkRead(AboutJob, kw_only=True):
    turn: int


class Watch(Message, kw_only=True):
    """Items say what a bare wait would find, at once and at each change: ready, running, stuck or empty."""

    scope: Scope = "own"
    on_limit: Literal["wait", "fail"] | None = None


class Room(Message, kw_only=True):
    """Whether a job with these options could run here, and how many slots are free for it."""

    options: Options = Options()
    delegated: bool = False  # As in `Plan`.


class Whoami(Message, kw_only=True):
    pass


class Result(AboutJob, kw_only=True):
    turn: int | None = None
    verbosity: Verbosity = "response"
    usage: bool = False


class Capture(Result, kw_only=True):
    pass


class Status(AboutJob, kw_only=True):
    turn: int | None = None
    usage: bool = False


class List(Message, kw_only=True):
    scope: Scope = "own"
    responses: bool = False


class Events(Message, kw_only=True):
    after: Count = 0
    follow: bool = False


class Respond(AboutJob, kw_only=True):
    verdict: Literal["approve", "deny", "answer"]
    words: list[str] = []
    request: str | None = None


class Stop(Message, kw_only=True):
    job: str | None = None
    turn: int | None = None  # Stop or cancel this turn alone, and leave the job's others.
    scope: Scope = "own"


class Cancel(AboutJob, kw_only=True):
    pass


class Clean(Message, kw_only=True):
    job: str | None = None
    scope: Scope = "own"
    completed: bool = False
    force: bool = False
    force_all: bool = False


class Offload(AboutJob, kw_only=True):
    pass


class Pin(AboutJob, kw_only=True):
    seconds: Size = 120


class Unpin(AboutJob, kw_only=True):
    pass


class Input(AboutJob, kw_only=True):
    text: str


class Key(AboutJob, kw_only=True):
    keys: list[str]


class Attach(AboutJob, kw_only=True):
    """Items are terminal output, and the client goes on to send `Typed` lines. Bytes travel as Latin-1."""

    size: tuple[Cells, Cells]
    read_only: bool = False


class Typed(msgspec.Struct):
    keys: str = ""
    size: tuple[Cells, Cells] | None = None


class Report(AboutJob, kw_only=True):
    pass


class Diff(AboutJob, kw_only=True):
    pass


class Retire(AboutJob, kw_only=True):
    dry_run: bool = False


class Plan(Message, kw_only=True):
    jobs: list[Options]
    keys: list[str] = []  # The key that each would be started with, to learn which have been already.
    delegated: bool = False  # As `Delegate` would start them, and not `Start`.


class PoolInit(Message, kw_only=True):
    size: Size | None = None
    idle_timeout: Seconds | None = None
    ttl: Seconds | None = None
    pressure_threshold: Count | None = None
    options: Options = Options()


class PoolResize(Message, kw_only=True):
    size: Size


class PoolStatus(Message, kw_only=True):
    pass


class PoolList(Message, kw_only=True):
    pass


class PoolStop(Message, kw_only=True):
    pass


class PoolDestroy(Message, kw_only=True):
    pool: str | None = None
    all: bool = False


class PoolGc(Message, kw_only=True):
    pass


class ProfileList(Message, kw_only=True):
    name: str | None = None


class AboutProfile(Message, kw_only=True):
    name: str


class ProfileAdd(AboutProfile, kw_only=True):
    profile: Profile = Profile()  # With the keys of config.toml. Without `config-dir`, one is made.
    key: str | None = None  # An API key to store.
    dry_run: bool = False


class ProfileSet(AboutProfile, kw_only=True):
    profile: Profile = Profile()  # Only what changes.
    unset: list[str] = []  # Keys of config.toml, or "env.NAME".
    key: str | None = None


class ProfileRemove(AboutProfile, kw_only=True):
    dry_run: bool = False


class ProfileLogin(AboutProfile, kw_only=True):
    """The user has mended the profile: it has a new sign-in, key or balance."""

    account_before: tuple[str, str] | None = None  # As `ProfileLaunch` gave it.


class ProfileLaunch(AboutProfile, kw_only=True):
    """How the caller can run `claude` on a profile. Its settings and key are written to the caller's `folder`."""

    folder: str
    settings: dict[str, Any] = {}


class ProfileImport(Message, kw_only=True):
    pass


class FleetShow(Message, kw_only=True):
    pass


class FleetSet(Message, kw_only=True):
    settings: dict[str, Any] = {}  # By their keys in config.toml. None restores the default.
    rule: Rule | None = None  # Replaces the rule for its tag or directory; with no profiles, removes it.
    add_guidance: str | None = None
    remove_guidance: Size | None = None  # Counting from 1.


class DaemonStatus(Message, kw_only=True):
    pass


class DaemonStop(Message, kw_only=True):
    pass


class Logs(Message, kw_only=True):
    lines: Count = 200
    follow: bool = False
