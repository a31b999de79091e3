"""Every command and option. Parsing, --help and the reference in docs/cli.md all come from this table."""

from sub_claude.cli.parser import Command, Option, assignment, count, one_of, positive, seconds

LEVEL = one_of("response", "conversation", "full", "raw")

EVERYWHERE = (
    Option("-C DIR", "act as if started in DIR", into="directory"),
    Option("--host NAME", "act on another machine, where -C then names a directory; or auto, or local"),
    Option("-v --verbosity LEVEL", "response, conversation, full or raw (the default)", LEVEL),
    Option("--terminal", "the same as -v raw"),
    Option("--json", "print JSON: one object, or one a line"),
    Option("-h --help", "show help"),
    Option("--version", "show the version"),
)

_MODES = one_of("plan", "dontAsk", "manual", "default", "acceptEdits", "auto", "bypassPermissions")
_EFFORTS = one_of("low", "medium", "high", "xhigh", "max")
_ON_LIMIT = Option(
    "--on-limit wait|fail", "out of quota: wait however long, or give up at once", one_of("wait", "fail")
)
JOB_OPTIONS = (
    Option("--name NAME", "a name to use in place of the id"),
    Option("--model MODEL", "Claude Code's --model"),
    Option("--effort LEVEL", "low, medium, high, xhigh or max", _EFFORTS),
    Option("--permission-mode MODE", "default: the one in your settings, else acceptEdits", _MODES),
    Option("--allowed-tools TOOLS", "tools to run without asking, such as 'Bash(git *),Edit'"),
    Option("--tools TOOLS", "the only built-in tools to offer"),
    Option("--append-system-prompt TEXT", "added to the system prompt"),
    Option("--claude-arg ARG", "passed to claude as it is; repeatable", many=True, into="claude_args"),
    Option("--trust", "trust the directory if Claude Code asks"),
    Option("--profile A[,B...]", "start on A, and move on if it runs out; or auto", many=True, into="profiles"),
    Option("--tag TAG", "for the fleet's rules; repeatable", many=True, into="tags"),
    _ON_LIMIT,
    Option("--max-time SECONDS", "stop a turn that runs longer", seconds),
    Option("--env NAME=VALUE", "a variable for the job; repeatable", assignment, many=True),
)
_WAITING = (
    Option("--timeout SECONDS", "give up waiting with exit 124; the job goes on", seconds),
    Option("--quiet", "no notes on stderr"),
    Option("--follow", "print the text as it comes"),
)
_PROMPTING = (
    Option("--block", "wait, and print the output; the id goes to stderr"),
    *_WAITING,
    Option("--file PATH", "read the prompt, or the rest of it, from a file"),
    Option("--no-stdin", "leave stdin alone, as a `while read` loop needs"),
    Option("--slash", "send a slash command or skill, and not text"),
    *JOB_OPTIONS,
)
_REQUEST = Option("--request ID", "only if this is still the request")
_TREE = Option("--tree", "also the jobs that those started")
_WHOLE_POOL = Option("--all", "every job of this project's pool")
_KEY_STDIN = Option("--key-stdin", "read the API key from stdin, and store it in the keyring")
_PROFILE_OPTIONS = (
    Option("--base-url URL", "an endpoint that speaks the Messages API"),
    _KEY_STDIN,
    Option("--key-env VAR", "take the key from this variable of each job's caller"),
    Option("--key-command CMD", "take the key from the first line that this shell command prints"),
    Option("--model MODEL", "the model of its jobs"),
    Option("--effort LEVEL", "the effort of its jobs", _EFFORTS),
    Option("--permission-mode MODE", "the permission mode of its jobs", _MODES),
    Option("--allowed-tools TOOLS", "tools that its jobs run without asking"),
    Option("--tools TOOLS", "the only built-in tools that its jobs get"),
    Option("--max-jobs N", "run at most N jobs at once", positive),
    Option("--env NAME=VALUE", "a variable for its slots; repeatable", assignment, many=True),
)

_COMMANDS = (
    Command("start", "[PROMPT...]", "start a job and print its id", "jobs:start", *_PROMPTING),
    Command(
        "followup",
        "JOB [PROMPT...]",
        "send another prompt to a job's conversation",
        "jobs:followup",
        Option("--queue", "if it is running, send this when it has finished"),
        *_PROMPTING,
    ),
    Command(
        "wait",
        "[JOBS...]",
        "wait for jobs and print their output; with none, for your next job to end",
        "jobs:wait",
        *_WAITING,
        _ON_LIMIT,
        Option("--all", "the next job of any caller"),
    ),
    Command("result", "JOB", "print a finished job's output", "jobs:result"),
    Command("capture", "JOB", "print a job's output so far", "jobs:capture"),
    Command("status", "JOB", "show a job's state", "listing:status"),
    Command(
        "list",
        "",
        "list your jobs",
        "listing:list_jobs",
        Option("--tree", "this project's jobs too, each under its parent"),
        Option("--all", "every caller's, in every project"),
    ),
    Command(
        "map",
        "[PROMPT...]",
        "run a job for each line of stdin; {} in PROMPT stands for the line",
        "mapping:map_lines",
        Option("--jobs N", "at most N at once (default: as many as the pool runs)", positive),
        Option("--file PATH", "read PROMPT from a file"),
        *JOB_OPTIONS[1:],
    ),
    Command("approve", "JOB", "allow what a blocked job asks", "steering:approve", _REQUEST),
    Command("deny", "JOB [REASON...]", "refuse what a blocked job asks", "steering:deny", _REQUEST),
    Command("answer", "JOB TEXT...", "answer a blocked job's question or dialog", "steering:answer", _REQUEST),
    Command("stop", "[JOB]", "interrupt a job; with none, all of yours", "steering:stop", _TREE, _WHOLE_POOL),
    Command("cancel", "JOB", "take a job, or its queued followups, out of the queue", "steering:cancel"),
    Command("offload", "JOB", "free a job's slot and keep its conversation", "steering:offload"),
    Command(
        "clean",
        "[JOB]",
        "forget jobs, and those that they started",
        "steering:clean",
        Option("--completed", "your jobs that have ended"),
        Option("--tree", "all your jobs"),
        _WHOLE_POOL,
        Option("--force", "stop JOB first if it is running"),
        Option("--force-all", "stop every one that is running"),
    ),
    Command("pin", "JOB [SECONDS]", "keep a job in its slot (120 s), loading it if needed", "steering:pin"),
    Command("unpin", "JOB", "let a pinned job be offloaded again", "steering:unpin"),
    Command("input", "JOB TEXT...", "type into a job's terminal, then Enter", "steering:type_input"),
    Command("key", "JOB KEYS...", "press keys there: Enter, Escape, Up, C-c...", "steering:key"),
    Command("uuid", "JOB", "show a job's Claude Code session id", "listing:uuid"),
    Command(
        "attach",
        "JOB",
        "show a job's live terminal; Ctrl+] detaches",
        "attach:attach",
        Option("--read-only", "only watch"),
    ),
    Command(
        "run",
        "[SCRIPT] [ARGS...]",
        "run .sub-claude/commands/SCRIPT.sh of the project, or commands/SCRIPT.sh of your home",
        "scripts:run",
        Option("-l --list", "list the scripts"),
        verbatim=True,
    ),
    Command("top", "", "watch pools, jobs and profiles live, and attach to a job", "top:top"),
    Command("doctor", "", "check the set-up, and say how to mend it; spends no quota", "doctor:doctor"),
    Command("mcp", "", "serve MCP on stdin and stdout", "integration:serve"),
    Command("install", "", "put the MCP server and the skill into Claude Code", "integration:install"),
    Command("uninstall", "", "take them out again", "integration:uninstall"),
    Command(
        "events",
        "",
        "print changes of state as JSON lines",
        "system:events",
        Option("--follow", "go on printing"),
        Option("--after SEQ", "only those after this `seq`", count),
    ),
    Command(
        "logs",
        "",
        "print the daemon's log",
        "system:logs",
        Option("--follow", "go on printing"),
        Option("-n --lines N", "the last N lines (200)", count),
    ),
    Command(
        "pool init",
        "",
        "start this project's pool, or change its settings",
        "pools:init",
        Option("--size N", "slots (5)", positive),
        Option("--idle-timeout SECONDS", "offload a job that has been idle this long (1800; 0: never)", seconds),
        Option("--ttl SECONDS", "stop the pool when unused this long (7200; 0: never)", seconds),
        Option("--pressure-threshold N", "--block returns with 124 when N jobs are queued", count),
        Option("--local", "has no effect: every pool belongs to a project"),
        *JOB_OPTIONS[1:],
    ),
    Command("pool status", "", "show the slots and the queue", "pools:status"),
    Command("pool list", "", "list all pools", "pools:list_pools"),
    Command("pool resize", "SIZE", "change the number of slots", "pools:resize"),
    Command("pool stop", "", "end the pool's processes and keep its jobs", "pools:stop"),
    Command(
        "pool destroy", "[POOL]", "stop a pool and forget its jobs", "pools:destroy", Option("--all", "every pool")
    ),
    Command("pool gc", "", "forget other projects' stopped pools, and their jobs", "pools:collect"),
    Command(
        "profile add",
        "NAME",
        "add an account, or an API endpoint",
        "profiles:add",
        Option("--config-dir DIR", "use this existing Claude Code config dir, and make none"),
        Option("--api", "an API endpoint; its key is asked for, unless a --key option is given"),
        *_PROFILE_OPTIONS,
    ),
    Command("profile list", "", "show each profile's usage, its age and the reset time", "profile_table:list_profiles"),
    Command(
        "profile set",
        "NAME",
        "change a profile",
        "profiles:change",
        *_PROFILE_OPTIONS,
        Option("--unset KEY", "remove a setting, such as model or env.NAME; repeatable", many=True),
    ),
    Command(
        "profile remove",
        "NAME",
        "remove a profile, and its config dir if we made it",
        "profiles:remove",
        Option("-y --yes", "do not ask"),
    ),
    Command(
        "profile login",
        "NAME",
        "sign a profile in or renew its key, and let it take jobs again",
        "profiles:login",
        _KEY_STDIN,
        Option("--console", "sign in to the Anthropic Console, not to a subscription"),
        Option("--sso", "sign in with SSO"),
    ),
    Command(
        "profile main",
        "[NAME]",
        "name the orchestrator's own profile, which gets no job unless named",
        "profiles:main",
        Option("--none", "have no main profile"),
    ),
    Command("profile run", "NAME [ARGS...]", "run plain claude on a profile", "profiles:run", verbatim=True),
    Command("profile import", "", "add the accounts in ~/.clausona/ and ~/.claude-<name>", "profiles:import_profiles"),
    Command("fleet show", "", "show the workers, limits and rules", "fleet_settings:show"),
    Command(
        "fleet set",
        "KEY [VALUE...]",
        "set workers, main, max-usage, retire, handover, max-processes or keep-days; add a rule or guidance",
        "fleet_settings:change",
        Option("--tag TAG", "with `rule A[,B...]`: jobs with this tag run only on those profiles"),
        Option("--directory DIR", "with `rule A[,B...]`: so do jobs in or below DIR", into="in_directory"),
        Option("--remove", "restore KEY's default, or remove a rule, or `guidance NUMBER`"),
    ),
    Command(
        "host add",
        "NAME [DESTINATION]",
        "add a machine that `ssh DESTINATION` reaches, or change one",
        "hosts:add",
        Option("--bin PATH", "sub-claude there, if it is not on PATH or in ~/.local/bin"),
        Option("--map HERE=THERE", "where a project is on that machine; repeatable", assignment, many=True),
    ),
    Command("host list", "", "show each host's state, version, free slots and profiles", "hosts:list_hosts"),
    Command("host remove", "NAME", "forget a host; its jobs stay there", "hosts:remove"),
    Command("host relay", "[PAYLOAD]", "what ssh runs at the far end; not for you to run", "hosts:relay"),
    Command("daemon status", "", "show whether the daemon runs", "system:daemon_status"),
    Command("daemon stop", "", "stop the daemon; queued jobs wait for the next", "system:daemon_stop"),
)
COMMANDS = {command.name: command for command in _COMMANDS}
ALIASES = {"ls": "list", "pool ls": "pool list", "host ls": "host list", "profile ls": "profile list"}
