"""Follows the README or a page under docs/ as a reader would. docs/development.md has the rules."""

import json
import os
import re
import shlex
import socket
import subprocess
import sys
from contextlib import ExitStack, chdir
from dataclasses import dataclass
from pathlib import Path

import psutil
from flow_support import alive, finished, free_port, started, until
from ruamel.yaml import YAML
from support import ROOT
from typer.testing import CliRunner

from prepline import Pipeline
from prepline.cli import build_app

PAGES = {page.name: page for page in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]}

# Installs and the tests themselves cannot run within a test. Each has the line of .ci/run that stands for it.
IN_CI = {
    "pip install .": '"$scratch"/dist/*.whl',
    'pip install ".[spark]"': "-r requirements.lock -e .",
    "uv run pytest -n auto": "uv run pytest -n auto",
    'uv run pytest -m "slow and not spark"': '-m "slow and not spark and not long"',
    "uv run --extra spark pytest -m spark": 'pytest -q -m "spark and not long"',
}

# Commands that never end: what is added to them, and what they print once they are up.
SERVERS = {
    r"prefect server start": ("--host 127.0.0.1 --port {port}", "Check out the dashboard"),
    r"prefect worker start .*": ("", "started!"),
    r"prepline serve .*": ("--port {port}", "Serving."),
    r"prepline dashboard \S+": ("--port 0", "The page follows new runs"),
}

# Commands that are run in part.
SHORTENED = {
    'PREPLINE_TEST_ENGINE=spark pytest -m "" tests/steps': (
        f'cd {shlex.quote(str(ROOT))} && PREPLINE_TEST_ENGINE=spark pytest -m "" tests/steps'
        ' -k "test_the_example_gives_what_it_says and scale"'
    )
}

_FENCE = re.compile(
    r"(?:`(?P<file>[\w/]+\.\w+)`:\n\n)?^ *(?P<fence>```+|~~~+)(?P<language>[^\n]*)\n(?P<text>.*?)^ *(?P=fence)$",
    re.DOTALL | re.MULTILINE,
)
_SHELL_SYNTAX = {"|", ">", "<", ";", "&", "&&"}


@dataclass
class Block:
    file: str | None
    language: str
    text: str

    def commands(self):
        """Each command, without its comment, and the output that is shown for it."""
        if self.language == "console":
            assert self.text.startswith("$ "), "a console block starts with `$ `; plain commands are `sh`"
            found = re.findall(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", self.text, re.MULTILINE)
        else:
            found = [(line, "") for line in self.text.splitlines() if line and self.language == "sh"]
        return [(re.sub(r" +# .*", "", line), shown) for line, shown in found]


def blocks(text):
    return [Block(*found.group("file", "language", "text")) for found in _FENCE.finditer(text)]


def prose(text):
    return _FENCE.sub("", text)


class Reader(ExitStack):
    """Someone at a terminal in `folder`. The servers that they start end when they leave."""

    def __init__(self, folder, monkeypatch):
        super().__init__()
        self.folder, self.setenv, self.port = folder, monkeypatch.setenv, free_port()
        self.pipeline = None
        self.printed = {}
        for name in [name for name in os.environ if name.startswith("PREFECT_") and "ENABLE" not in name]:
            monkeypatch.delenv(name)
        self.setenv("PREFECT_HOME", str(folder / ".prefect"))
        self.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
        self.setenv("PYTHONUNBUFFERED", "1")
        # Prefect asks GitHub for the kinds of work pool. A proxy that refuses keeps that on this machine.
        refusing = self.enter_context(socket.socket())
        refusing.bind(("127.0.0.1", 0))
        self.setenv("https_proxy", f"http://127.0.0.1:{refusing.getsockname()[1]}")
        self.setenv("no_proxy", "127.0.0.1")

    def follow(self, text):
        for block in blocks(text):
            if block.file:
                self.write(block.file, block.text.replace("/srv/shop", str(self.folder)))
            match block.language:
                case "sh" | "console":
                    for line, shown in block.commands():
                        self.printed[line] = self.enter(line)
                        assert not shown or self.printed[line] == shown, f"{line}\n{self.printed[line]}"
                case "python":
                    self._succeed(sys.executable, "-c", block.text)
                case "yaml":
                    included = block.file and f"include: [{Path(block.file).parent}/*.yaml]" in text
                    self._declare(block, run_by_page=included or f"prepline run {block.file}" in text)
                case "sql":
                    answer = self.prepline("query", self.pipeline, block.text, "--format", "json")
                    assert any(None not in row.values() for row in json.loads(answer)), block.text
                case "json":
                    json.loads(block.text)
                case other:
                    assert other in ("csv", "text"), f"no test runs this {other!r} block:\n{block.text}"

    def write(self, name, text):
        (self.folder / name).parent.mkdir(exist_ok=True)
        (self.folder / name).write_text(text, encoding="utf-8")

    def enter(self, line):
        """Run one command line, and give its standard output."""
        if line in IN_CI:
            assert IN_CI[line] in (ROOT / ".ci" / "run").read_text(), f".ci/run no longer runs `{line}`"
            return ""
        # The tests' environment is the one that `uv run` would make.
        line = SHORTENED.get(line, line).removeprefix("uv run ").replace(":4200/", f":{self.port}/")
        for pattern, (options, ready) in SERVERS.items():
            if re.fullmatch(pattern, line):
                return self._serve(f"{line} {options.format(port=self.port)}", ready)
        program, *words = shlex.split(line)
        if program == "export":
            self.setenv(*words[0].split("=", 1))
            return ""
        # A run on Prefect needs a process of its own, as its server lasts as long as that does.
        on_prefect = words[:1] == ["run"] and "--direct" not in words
        if program == "prepline" and not on_prefect and _SHELL_SYNTAX.isdisjoint(words):
            return self.prepline(*words)
        return self._succeed("bash", "-ec", line)

    def prepline(self, *words):
        with chdir(self.folder):
            result = CliRunner().invoke(build_app(), words, catch_exceptions=False)
        assert result.exit_code == 0, f"{words}\n{result.output}"
        if words[0] == "run":
            self.pipeline = words[1]
        return result.stdout

    def _succeed(self, *command):
        done = finished(*command, cwd=self.folder, stdin=subprocess.DEVNULL)
        assert done.returncode == 0, f"{command[-1]}\n{done.stdout}{done.stderr}"
        return done.stdout

    def _serve(self, line, ready):
        log = self.folder / f"{'-'.join(line.split()[:2])}.log"
        out = self.enter_context(log.open("w"))
        options = {"cwd": self.folder, "stdin": subprocess.DEVNULL, "stdout": out, "stderr": out}
        server = self.enter_context(started(*shlex.split(line), **options))
        self.callback(_stop, psutil.Process(server.pid))
        until(lambda: server.poll() is not None or (ready in log.read_text() and self._listens(line)))
        assert server.poll() is None, log.read_text()
        if "prepline serve" in line:
            self.setenv("PREFECT_API_URL", f"http://127.0.0.1:{self.port}/api")
        return log.read_text()

    def _listens(self, line):
        with socket.socket() as probe:
            return f"--port {self.port}" not in line or probe.connect_ex(("127.0.0.1", self.port)) == 0

    def _declare(self, block, run_by_page):
        declared = YAML(typ="safe").load(block.text)
        if block.file == "prefect.yaml" or run_by_page:
            return
        if "sources" in declared and "tables" in declared:
            file = block.file or "pipeline.yaml"
            self.write(file, block.text)
            self.prepline("run", file, "--direct")
        else:
            self.write("part.yaml", json.dumps(_completed(declared), default=str))
            Pipeline.from_file(self.folder / "part.yaml")


def _stop(server):
    family = [server, *server.children(recursive=True)] if alive([server]) else []
    for process in alive(family[:1]):
        process.terminate()
    until(lambda: not alive(family))


def _completed(part):
    """The least pipeline around some of the top-level keys, a list of steps, a step's example or a cube's joins."""
    if isinstance(part, list) or "step" in part:
        steps = part if isinstance(part, list) else [part["step"]]
        part = {"tables": {"t": {"from": "s", "key": ["id"], "target": "y", "integrate": steps}}}
    elif "joins" in part:
        cube = {"from": "t", "dimensions": {"d": ["d"]}, "measures": {"n": "count(*)"}, **part}
        part = {"cubes": {"c": cube}}
    elif "deliver" in part:
        named = (name for delivery in part["deliver"].values() for name in delivery["tables"])
        part = {"tables": {name.replace("*", "t"): {"from": "s"} for name in named}, **part}
    sources = part.get("sources", {})
    tables = part.get("tables", {"t": {"from": list(sources) or "s"}})
    named = re.findall(r'"(?:from|with)": (\[.*?\]|".*?")', json.dumps(tables | part.get("cubes", {})))
    absent = set(re.findall(r'"(\w+)"', "".join(named))) - set(part.get("cubes", {}) and tables)
    return {**part, "sources": {name: f"{name}.csv" for name in absent} | sources, "tables": tables}
