"""One self-contained page: data, styles, scripts and the chart library, under a strict content security policy.

Every page gets the files of `kit/`. Its own scripts follow them in the same scope, and the last calls
`startApp` (kit/app.js). Values reach the document as text nodes alone, so markup in them stays text.
"""

import html
import json
from base64 import b64encode
from collections.abc import Iterable, Sequence
from dataclasses import asdict
from hashlib import sha256
from pathlib import Path
from string import Template
from typing import Any

from prepline.plain import plain
from prepline.profiling import Profile
from prepline.profiling.findings import remarks

_HERE = Path(__file__).parent
_KIT = _HERE / "kit"
_STYLES = ("theme", "layout", "components", "table")
_SCRIPTS = ("dom", "format", "icons", "components", "table", "download", "charts", "route", "app")

_PROFILE_FILES = ("profile.css", "columns.js", "structure.js", "overview.js", "main.js")


def render_page(title: str, data: Any, files: Sequence[Path], *, served: bool = False) -> bytes:
    """`files` are the page's own `.js` and `.css`, in order. Only a `served` page may ask its server."""
    style = _text([*(_KIT / f"{name}.css" for name in _STYLES), *(f for f in files if f.suffix == ".css")])
    own = _text([*(_KIT / f"{name}.js" for name in _SCRIPTS), *(f for f in files if f.suffix == ".js")])
    library, script = _text([_HERE / "vendor" / "chart.umd.min.js"]), f'(() => {{\n"use strict";\n{own}}})();'
    policy = [
        "default-src 'none'",
        f"script-src {_digest(library)} {_digest(script)}",
        f"style-src {_digest(style)}",
        "img-src data:",
        *(["connect-src 'self'"] if served else []),
        "base-uri 'none'",
        "form-action 'none'",
        "require-trusted-types-for 'script'",
    ]
    page = Template(_text([_KIT / "shell.html"])).substitute(
        title=html.escape(title),
        policy="; ".join(policy),
        style=style,
        data=as_json(data).replace("<", "\\u003c"),
        library=library,
        script=script,
    )
    # A file name that is not UTF-8 has lone surrogates, which become JSON escapes.
    return page.encode(errors="backslashreplace")


def as_json(data: Any) -> str:
    return json.dumps(plain(data), ensure_ascii=False, separators=(",", ":"))


def _text(files: Iterable[Path]) -> str:
    return "\n".join(file.read_text(encoding="utf-8") for file in files)


def _digest(source: str) -> str:
    return f"'sha256-{b64encode(sha256(source.encode()).digest()).decode()}'"


def profile_page(profiles: Sequence[Profile]) -> bytes:
    """The page that `prepline profile --out` writes."""
    tables = [{**asdict(one), "remarks": list(map(asdict, remarks(one)))} for one in profiles]
    files = [_HERE / "profile" / file for file in _PROFILE_FILES]
    return render_page(f"Profile of {profiles[0].name}", {"tables": tables}, files)
