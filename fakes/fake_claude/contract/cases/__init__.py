"""Every public function of these modules is a case. Its asserts hold for both binaries."""

import inspect

from fake_claude.contract.cases import command_line, conversations, failures, prompts, startup, tools
from fake_claude.contract.trace import Case

CASES: dict[str, Case] = {
    name: case
    for module in (startup, prompts, conversations, tools, failures, command_line)
    for name, case in vars(module).items()
    if inspect.isfunction(case) and case.__module__ == module.__name__ and not name.startswith("_")
}
