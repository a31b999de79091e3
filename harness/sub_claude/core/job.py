"""A job: one conversation, its options, and the states that it goes through."""

from typing import Annotated, Any, Literal

import msgspec

from sub_claude.core.work import Baseline, Check, Review, Worktree

State = Literal["queued", "processing", "blocked", "limited", "finished", "stopped", "error", "cancelled"]
PermissionMode = Literal["plan", "dontAsk", "manual", "default", "acceptEdits", "auto", "bypassPermissions"]
Effort = Literal["low", "medium", "high", "xhigh", "max"]

ANYONE = ""
CHECKPOINTS_KEPT = 8  # More turns than fit into the 0.1 s by which a transcript lags.
ENDED: frozenset[State] = frozenset({"finished", "stopped", "error", "cancelled"})

# An ended job is queued by a followup, and goes straight to processing when someone types into its slot.
TRANSITIONS: dict[State, frozenset[State]] = {
    "queued": frozenset({"processing", "limited", "blocked", "cancelled", "stopped", "error"}),
    "processing": frozenset({"finished", "blocked", "queued", "stopped", "error"}),
    "blocked": frozenset({"processing", "queued", "finished", "stopped", "error"}),
    "limited": frozenset({"queued", "cancelled", "stopped", "error"}),
    **{state: frozenset({"queued", "processing"}) for state in ENDED},
}


class Options(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True, forbid_unknown_fields=True):
    """What a caller can choose for a job. A field at its default leaves the choice to the pool or profile."""

    name: str | None = None
    model: str | None = None
    effort: Effort | None = None
    permission_mode: PermissionMode | None = None
    allowed_tools: str | None = None
    tools: str | None = None
    append_system_prompt: str | None = None
    claude_args: tuple[str, ...] = ()
    trust: bool = False
    profiles: tuple[str, ...] = ()
    tags: tuple[str, ...] = ()
    on_limit: Literal["wait", "fail"] | None = None
    max_time: Annotated[float, msgspec.Meta(ge=0)] | None = None  # 0 is never.
    env: dict[str, str] = {}
    worktree: bool | None = None
    check: str | None = None
    check_timeout: Annotated[float, msgspec.Meta(gt=0)] | None = None
    check_retries: Annotated[int, msgspec.Meta(ge=0)] | None = None
    review: str | None = None

    def over(self, defaults: Options) -> Options:
        chosen = {field: getattr(self, field) for field in msgspec.to_builtins(self)}
        tags = tuple(dict.fromkeys(defaults.tags + self.tags))  # A tag can bind a job to profiles, so none is dropped.
        return msgspec.structs.replace(defaults, **chosen | {"env": defaults.env | self.env, "tags": tags})


class Prompt(msgspec.Struct, frozen=True, omit_defaults=True):
    text: str
    typed: str = ""  # The part that the caller wrote itself: only there does @path attach a file.
    slash: bool = False


class Failure(msgspec.Struct, frozen=True):
    code: str
    message: str


STOPPED_WITH_DAEMON = Failure("daemon_stopped", "it was stopped with the daemon")


class Question(msgspec.Struct, frozen=True):
    question: str
    options: list[str]
    multiple: bool = False


class Request(msgspec.Struct, frozen=True, kw_only=True):
    """What a blocked job waits for."""

    id: str
    kind: Literal["permission", "question", "plan", "trust", "dialog", "sign_in"]
    text: str
    tool: str | None = None
    input: dict[str, Any] | None = None
    questions: list[Question] = []
    options: list[str] = []


class Limit(msgspec.Struct, frozen=True):
    """Why a limited job waits."""

    reason: str
    retry_at: float
    resets_at: float | None  # None where nobody said when, and `retry_at` is only a guess.


class Usage(msgspec.Struct):
    input_tokens: int = 0
    output_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    cost_usd: float | None = None


class Entry(msgspec.Struct, frozen=True):
    """One step of a conversation."""

    kind: Literal["prompt", "text", "tool_call", "tool_result", "notice"]
    text: str


class Turn(msgspec.Struct, kw_only=True):
    """How one prompt fared."""

    number: int
    environment: str | None = None  # Names the private file with the caller's environment.
    state: State = "queued"  # Queued until it has ended: the job has the state of the turn in progress.
    response: str | None = None
    error: Failure | None = None
    notes: list[str] = []
    check: Check | None = None
    review: Review | None = None


class Checkpoint(msgspec.Struct):
    """A turn that ran to an answer or an API error. The transcript should hold it, and may not after a kill."""

    offset: int  # The transcript's size before it.
    prompt_id: str | None
    after_entry: int  # Where in the store its entries begin, or those that its prompt retold.


class Job(msgspec.Struct, kw_only=True, weakref=True):
    id: str
    created_at: float
    pool: str
    cwd: str
    caller: str
    title: str
    executable: str
    options: Options  # Without `env`, whose values may be secrets: `extra_env` names the file with those.
    extra_env: str | None = None
    credential: str = ""  # A fingerprint of who pays, for a job without a profile.
    setup_env: dict[str, str] = {}  # What routing needs of the caller's environment, to find its model and sign-in.
    routed: bool = False  # The fleet chooses its profile.
    ceiling: list[str] | None = None  # A child stays within its parent's profiles.
    parent: str | None = None
    root: str | None = None
    depth: int = 0
    descendants: int = 0
    is_review: bool = False  # Of its parent.
    origin: str | None = None  # Where its worktree was started from. The rules for that directory go on binding it.
    worktree: Worktree | None = None
    baseline: Baseline | None = None

    state: State = "queued"
    updated_at: float = 0
    turn: int = 1
    turns: int = 1
    followups: list[int] = []  # Turns that wait behind the current one.
    sent: bool = False  # The prompt may have reached Claude, so it is never sent again unasked.
    interrupted: bool = False  # The turn was cut short by its account, and is to be continued.
    setbacks: int = 0  # Such interruptions in a row, with no progress between them.
    unread: bool = False
    profile: str | None = None
    why: str | None = None
    error: Failure | None = None
    request: Request | None = None
    shown: dict[str, str] = {}  # The request that each caller last saw; under ANYONE, that anyone did.
    seconds_worked: float = 0
    keyless: tuple[str, ...] = ()  # Profiles whose key could not be had for this turn.
    limit: Limit | None = None
    notes: list[str] = []
    background: list[str] = []
    check: Check | None = None
    review: Review | None = None

    session_id: str | None = None
    transcript: str | None = None
    checkpoints: list[Checkpoint] = []
    gaps: int = 0  # In its transcript, when it was last resumed.
    lost_after_entry: int | None = None  # Its conversation lacks what follows this one, until that has been retold.
    counted: dict[str, tuple[int, str]] = {}  # For each transcript file: bytes read, and the last message counted.
    usage: Usage = msgspec.field(default_factory=Usage)
    has_wandered: bool = False  # Into a worktree of Claude Code's own, where resuming takes the whole process.
    has_thinking: bool = False
    earlier_cost: float = 0  # Of the sessions that it had before this one.

    @property
    def ended(self) -> bool:
        return self.state in ENDED

    def has_ended_turn(self, number: int) -> bool:
        return number not in self.followups and (number != self.turn or self.ended)

    def move_to(self, state: State) -> None:
        if state != self.state and state not in TRANSITIONS[self.state]:
            raise AssertionError(f"job {self.id} cannot go from {self.state} to {state}")
        self.state = state
        if state != "blocked":
            self.request = None
        if state != "limited":
            self.limit = None

    def show_request(self, caller: str) -> None:
        if self.request:
            self.shown = self.shown | dict.fromkeys((caller, ANYONE), self.request.id)

    def begin_turn(self, number: int) -> None:
        self.turn, self.sent, self.interrupted, self.setbacks = number, False, False, 0
        self.error, self.shown, self.notes, self.background, self.unread = None, {}, [], [], False
        self.seconds_worked, self.keyless = 0, ()
        self.check = self.review = None

    def mark_sent(self, session_id: str, transcript: str, lost_after_entry: int | None) -> None:
        if session_id != self.session_id:
            self.adopt_session(session_id, transcript)
        self.sent, self.lost_after_entry = True, lost_after_entry

    def add_checkpoint(self, turn: Checkpoint) -> None:
        self.checkpoints = [*self.checkpoints, turn][-CHECKPOINTS_KEPT:]

    def record_loss(self, unsaved: list[Checkpoint], gaps: int) -> None:
        """Settles the checkpoints, as a process is about to resume the conversation."""
        starts = [self.lost_after_entry, 0 if gaps > self.gaps else None, *(turn.after_entry for turn in unsaved)]
        self.lost_after_entry = min((start for start in starts if start is not None), default=None)
        self.checkpoints, self.gaps = [], gaps

    def adopt_session(self, session_id: str, transcript: str) -> None:
        if session_id != self.session_id:
            self.earlier_cost, self.counted = self.usage.cost_usd or 0, {}
            self.checkpoints, self.gaps, self.lost_after_entry = [], 0, None
        self.session_id, self.transcript = session_id, transcript
