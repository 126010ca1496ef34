from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer

from prepline.cli.options import File, written_path
from prepline.errors import UsageError

DEFAULT_PORT = 8350


def dashboard(
    file: File,
    out: Annotated[
        Path | None, typer.Option(metavar="PAGE", callback=written_path, help="Write the page to this file.")
    ] = None,
    port: Annotated[
        int | None,
        typer.Option(
            min=0, max=65535, help=f"Serve on this port; 0 takes a free one. Default: {DEFAULT_PORT}."
        ),
    ] = None,
    data_docs: Annotated[
        Path | None,
        typer.Option(
            metavar="DIR", callback=written_path, help="Also build Great Expectations' Data Docs there."
        ),
    ] = None,
) -> None:
    """The data-quality dashboard: one offline page, written to a file or served on 127.0.0.1."""
    from prepline.cli.output import say, warn
    from prepline.dashboard.content import dashboard_page, gather, write_data_docs
    from prepline.dashboard.project import Project

    if out and port is not None:
        raise UsageError("--out writes the page and --port serves it. Give one of them.")
    project = Project.read(file)
    if out and out.resolve() in (file.resolve(), project.warehouse.path):
        raise UsageError(f"the page would replace {out}. Name a file such as dashboard.html.")
    if data_docs:
        say(f"Wrote {write_data_docs(project, data_docs)}")
    if out is None:
        _serve(file, DEFAULT_PORT if port is None else port)
        return
    content = gather(project)
    if content["release_error"]:
        warn(f"the page shows the runs without the release: {content['release_error']}")
    out.parent.mkdir(parents=True, exist_ok=True)
    out.write_bytes(dashboard_page(content))
    say(f"Wrote {out}")


def _serve(file: Path, port: int) -> None:
    from prepline.cli.output import say
    from prepline.dashboard.server import DashboardServer

    with DashboardServer(file, port) as server, suppress(KeyboardInterrupt):
        print(server.url, flush=True)
        say("The page follows new runs. Press Ctrl-C to stop.")
        server.serve_forever()
