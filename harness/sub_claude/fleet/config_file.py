"""config.toml: reading it, checking it, and changing it without disturbing what the user wrote."""

import contextlib
import os
import re
import tomllib
from collections.abc import Callable
from typing import Any, get_args
from urllib.parse import urlsplit

import msgspec
from msgspec.structs import replace
lazy import tomlkit

from sub_claude.core.config import Config, Fleet, Profile, Rule
from sub_claude.core.job import Effort, PermissionMode
from sub_claude.core.routing import AUTO
from sub_claude.errors import SubClaudeError
from sub_claude.toml_files import read_text, slip_in
from sub_claude.user_files import ParsedFiles, save_private

Document = dict[str, Any]

_PROFILE_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,63}")
_VARIABLE_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")


class Invalid(ValueError):
    def __init__(self, key: str, problem: str) -> None:
        super().__init__(f"{key}: {problem}" if key else problem)


class ConfigFile:
    def __init__(self, home: str) -> None:
        self.path = os.path.join(home, "config.toml")

    def read(self) -> Config:
        """The configuration as it is on disk now, with `~` expanded in its directories."""
        return _CONFIGS.get(self.path)

    def preview(self, change: Callable[[Document], None]) -> Config:
        """What `edit` would make of the configuration, or the error that it would raise."""
        return self._changed(change)[2]

    def edit(self, change: Callable[[Document], None]) -> Config:
        """`change` alters the file's content as plain dicts and lists. Comments and layout are kept."""
        text, wanted, config = self._changed(change)
        if wanted == tomllib.loads(text):
            return config
        edited = _rewritten(text, wanted, config)
        if edited is None:
            raise SubClaudeError("config", f"cannot make this change to {self.path} as it is laid out; edit it by hand")
        try:
            save_private(self.path, edited)
        except OSError as error:
            raise SubClaudeError("config", f"cannot write {self.path}: {error.strerror}") from None
        return config

    def _changed(self, change: Callable[[Document], None]) -> tuple[str, Document, Config]:
        self.read()
        text = _read_text(self.path)
        change(wanted := tomllib.loads(text))
        try:
            msgspec.json.encode(wanted)  # Refuses text that is not UTF-8.
            return text, wanted, check_config(wanted)
        except Invalid as error:
            raise SubClaudeError("usage", f"{error}; nothing was changed") from None


def _rewritten(text: str, wanted: Document, meaning: Config) -> str | None:
    """Among dotted keys tomlkit misplaces a new [table], so the result is checked, and inline tables come next."""

    def inline(value: Any) -> Any:
        if isinstance(value, dict):
            table = tomlkit.inline_table()
            table.update({key: inline(item) for key, item in value.items()})
            return table
        if isinstance(value, list):
            array = tomlkit.array()
            array.extend(map(inline, value))
            return array
        return value

    styles: list[Callable[[Any], Any]] = [lambda value: value, inline]
    for style in styles:
        with contextlib.suppress(ValueError, tomlkit.exceptions.TOMLKitError):
            document = tomlkit.parse(text)
            _apply(document, tomllib.loads(text), wanted, style)
            if check_config(tomllib.loads(edited := tomlkit.dumps(document))) == meaning:
                return edited
    return None


def _apply(target: Any, before: Document, after: Document, style: Callable[[Any], Any]) -> None:
    """Touches only what differs, since a value that is replaced loses its comments."""
    for key in before.keys() - after.keys():
        del target[key]
    for key, new in after.items():
        old = before.get(key)
        if isinstance(old, dict) and isinstance(new, dict) and old != new:
            _apply(target[key], old, new, style)
        elif isinstance(old, list) and isinstance(new, list) and (kept := [item for item in old if item in new]):
            kept = kept if kept == new[: len(kept)] else []
            for index in reversed([index for index, item in enumerate(old) if item not in kept]):
                del target[key][index]
            for item in new[len(kept) :]:
                target[key].append(item)
        elif old != new:
            target[key] = style(new)


def _read_text(path: str) -> str:
    return read_text(path, "config", if_absent="")


def _load(path: str) -> Config:
    try:
        return check_config(tomllib.loads(_read_text(path)))
    except ValueError as error:
        raise SubClaudeError("config", f"{path}: {error}") from None


_CONFIGS = ParsedFiles(_load, Config())


def check_config(document: Document) -> Config:
    """Raises Invalid."""
    document = dict(document)
    tables = _convert(document.pop("profiles", {}), dict[str, Any], "profiles")
    # One by one, since msgspec's errors leave out the keys of a dict.
    profiles = {name: checked_profile(name, _convert(tables[name], Profile, f"profiles.{name}")) for name in tables}
    spellings: dict[str, str] = {}
    for name in profiles:
        # Names become file names, and macOS ignores their case.
        if (other := spellings.setdefault(name.lower(), name)) != name:
            raise Invalid(f"profiles.{name}", f"differs from {other} only in case")
    return Config(fleet=_checked_fleet(_convert(document, Config, "").fleet, profiles), profiles=profiles)


def _convert[T](value: object, kind: type[T], key: str) -> T:
    try:
        return msgspec.convert(value, kind)
    except msgspec.ValidationError as error:
        place, problem = slip_in(error)
        raise Invalid((key + place).lstrip("."), problem) from None


def checked_profile(name: str, profile: Profile) -> Profile:
    """The profile as the daemon uses it. Raises Invalid."""
    if not _PROFILE_NAME.fullmatch(name):
        rule = "use up to 64 letters, digits, dots, dashes and underscores, starting with a letter or digit"
        raise Invalid("profiles", f"{name!r} is no profile name: {rule}")
    if name == AUTO:
        raise Invalid("profiles", f"{name!r} is no profile name: `--profile {AUTO}` lets the fleet choose")
    key = f"profiles.{name}"
    for field in msgspec.structs.fields(profile):
        value = getattr(profile, field.name)
        if isinstance(value, str) and ("\0" in value or (not value.strip() and field.name != "tools")):
            raise Invalid(f"{key}.{field.encode_name}", "is empty or holds a NUL character")
    for setting, choices in (("effort", get_args(Effort)), ("permission_mode", get_args(PermissionMode))):
        if getattr(profile, setting) not in (None, *choices):
            raise Invalid(f"{key}.{setting.replace('_', '-')}", f"must be one of {', '.join(choices)}")
    if profile.base_url is not None:
        _check_url(f"{key}.base-url", profile.base_url)
    elif profile.key_env or profile.key_command:
        raise Invalid(key, "a key needs a base-url, such as https://api.anthropic.com")
    if profile.key_env and profile.key_command:
        raise Invalid(key, "has both key-env and key-command; keep one")
    # The value is not shown: it may be the key itself.
    if profile.key_env and not _VARIABLE_NAME.fullmatch(profile.key_env):
        raise Invalid(f"{key}.key-env", "must be the name of a variable, such as MY_API_KEY")
    for variable, value in profile.env.items():
        if not _VARIABLE_NAME.fullmatch(variable) or "\0" in value:
            raise Invalid(f"{key}.env", f"{variable!r} is no variable name, or its value holds a NUL character")
    if "CLAUDE_CONFIG_DIR" in profile.env:
        raise Invalid(f"{key}.env", "cannot set CLAUDE_CONFIG_DIR; use config-dir")
    if profile.base_url and "ANTHROPIC_BASE_URL" in profile.env:
        raise Invalid(f"{key}.env", "cannot set ANTHROPIC_BASE_URL beside base-url")
    if profile.config_dir is None:
        return profile
    directory = _absolute(f"{key}.config-dir", profile.config_dir)
    return replace(profile, config_dir=None if _is_default(directory) else directory)


def _is_default(config_dir: str) -> bool:
    # Named in CLAUDE_CONFIG_DIR, ~/.claude gets another .claude.json and Keychain item: it would be signed out.
    named_before = os.path.exists(os.path.join(config_dir, ".claude.json"))
    return os.path.normpath(config_dir) == os.path.expanduser("~/.claude") and not named_before


def _check_url(key: str, url: str) -> None:
    try:
        parts = urlsplit(url)
        usable = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        usable = False
    if not usable or not url.isprintable() or " " in url:
        raise Invalid(key, "must be an http or https URL, such as https://api.anthropic.com")
    if "@" in parts.netloc or parts.query or parts.fragment:
        raise Invalid(key, "cannot hold a user name, password, query or fragment")


def _absolute(key: str, directory: str) -> str:
    if "\0" in directory or not os.path.isabs(expanded := os.path.expanduser(directory)):
        raise Invalid(key, f"{directory!r} must be an absolute path, or start with ~")
    return expanded


def _checked_fleet(fleet: Fleet, profiles: dict[str, Profile]) -> Fleet:
    def check_names(key: str, names: list[str]) -> None:
        for name in names:
            if name not in profiles:
                raise Invalid(key, f"there is no profile {name!r} (profiles: {', '.join(profiles) or 'none'})")

    def checked_rule(key: str, rule: Rule) -> Rule:
        if not rule.tag and not rule.directory:
            raise Invalid(key, "needs a tag or a directory")
        if not rule.profiles:
            raise Invalid(f"{key}.profiles", "names no profile")
        check_names(f"{key}.profiles", rule.profiles)
        if not rule.directory:
            return rule
        # A job's directory has its links resolved, so a rule's must too, or it would silently bind nothing.
        return replace(rule, directory=os.path.realpath(_absolute(f"{key}.directory", rule.directory)))

    check_names("fleet.main", [] if fleet.main is None else [fleet.main])
    check_names("fleet.workers", fleet.workers)
    rules = [checked_rule(f"fleet.rules[{index}]", rule) for index, rule in enumerate(fleet.rules)]
    return replace(fleet, workers=list(dict.fromkeys(fleet.workers)), rules=rules)
