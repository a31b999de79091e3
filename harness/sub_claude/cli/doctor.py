"""doctor."""

import textwrap

import msgspec
import trio

from sub_claude import diagnosis
from sub_claude.cli import output
from sub_claude.cli.parser import Arguments
from sub_claude.client import Client
from sub_claude.errors import EXIT_FAILED


def doctor(client: Client, arguments: Arguments) -> int:
    try:
        findings = trio.run(diagnosis.examine, client)
    except* KeyboardInterrupt:
        raise KeyboardInterrupt from None
    findings.sort(key=lambda finding: finding.profile or "")
    problems = sum(finding.status == "problem" for finding in findings)
    labels = [f"{finding.profile}: {finding.check}" if finding.profile else finding.check for finding in findings]
    width = max(map(len, labels))
    for label, finding in zip(labels, findings, strict=True):
        if arguments.json:
            output.json_line(msgspec.to_builtins(finding))
            continue
        start = f"{finding.status:<7}  {label:<{width}}  "
        text = f"{finding.detail}\nfix: {finding.fix}" if finding.fix else finding.detail
        output.line(start + textwrap.indent(text, " " * len(start)).lstrip())
    if problems:
        output.complain(f"{problems} problem{'s' * (problems > 1)} found")
    return EXIT_FAILED if problems else 0
