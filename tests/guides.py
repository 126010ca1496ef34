"""Follows a page under docs/ as a reader would."""

import re
import shlex
from contextlib import chdir

from support import ROOT
from typer.testing import CliRunner

from prepline.cli import build_app


def follow(page, folder):
    """Write each block that follows "`name`:" to that file, and run each `$` line. Returns how many ran."""
    text = (ROOT / "docs" / page).read_text()
    for file, content in re.findall(r"`([\w.]+)`:\n\n```\w+\n(.*?)```", text, re.DOTALL):
        (folder / file).write_text(content)
    sessions = "".join(re.findall(r"```console\n(.*?)```", text, re.DOTALL))
    commands = re.findall(r"^\$ prepline (.*)\n((?:[^$].*\n)*)", sessions, re.MULTILINE)
    for command, shown in commands:
        with chdir(folder):
            result = CliRunner().invoke(build_app(), shlex.split(command), catch_exceptions=False)
        assert result.exit_code == 0, result.stderr
        assert not shown or result.stdout == shown, result.stdout
    return len(commands)
