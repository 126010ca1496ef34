"""A function of the user's, or a dlt resource, that gives records, frames or Arrow data."""

import inspect
import re
import sys
import traceback
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager, redirect_stdout
from functools import reduce
from importlib import import_module
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field, WithJsonSchema, field_serializer, field_validator

from prepline.errors import DataError, PassingFault, PreplineError, UsageError, at, counted, suggest
from prepline.imports import module_from_file
from prepline.plain import fingerprint
from prepline.privacy import sensitive_columns
from prepline.redaction import redactor
from prepline.remote.credentials import credentials_in, scrubbed, without_credentials
from prepline.remote.failures import http_status, is_transient, transient_error
from prepline.sources.connectors.base import Connector
from prepline.sources.connectors.frames import FrameBuffer, is_frame
from prepline.sources.connectors.records import RecordBuffer, is_record
from prepline.sources.options import Source
from prepline.sources.parts import Job, Part

_REFERENCE = re.compile(r"(?P<module>.+\.py|\w+(\.\w+)*):(?P<name>\w+(\.\w+)*)")
_LONGEST_CAUSE = 1_000
_LIBRARY = Path(__file__).parents[2]


class PythonSource(Source):
    key = "python"

    python: Annotated[Any, WithJsonSchema({"type": "string"})]
    """A function that gives the rows, as `tasks/shop.py:orders` or `package.module:orders`; or a dlt resource."""
    args: dict[str, Any] = Field(default={}, repr=False)
    """Keyword arguments for the function. With a `cursor`, it also gets `since`."""

    @property
    def place(self) -> str:
        given = getattr(self.python, "func", self.python)
        if isinstance(given, str):
            return given
        return str(getattr(given, "__qualname__", None) or getattr(given, "name", type(given).__name__))

    @property
    def selection(self) -> list[object]:
        return [None, without_credentials(self.args) or None, None, None]

    def with_local_path(self, change: Callable[[str], str]) -> str | None:
        file, _, name = self.place.rpartition(":")
        return f"{change(file)}:{name}" if file.endswith(".py") else None

    @field_validator("python")
    @classmethod
    def _names_a_function(cls, given: Any) -> Any:
        if not (_REFERENCE.fullmatch(given) if isinstance(given, str) else callable(given) or _is_dlt(given)):
            raise ValueError(
                "`python` names a function, as in `tasks/shop.py:orders` or `package.module:orders`"
            )
        return given

    @field_serializer("python")
    def _name_to_show(self, python: Any) -> str:
        return self.place

    @field_serializer("args")
    def _args_to_show(self, args: dict[str, Any]) -> Any:
        """A new token is no edit, after which the source would be read whole."""
        return without_credentials(args)


class PythonConnector(Connector[PythonSource]):
    options = PythonSource

    def local_files(self) -> list[Path]:
        module = self.source.python.rpartition(":")[0] if isinstance(self.source.python, str) else ""
        return [self.root / Path(module).expanduser()] if module.endswith(".py") else []

    def parts(self, job: Job[PythonSource]) -> list[Part]:
        records, frames = RecordBuffer(job), FrameBuffer(job)
        folders = [*(file.parent for file in self.local_files()), self.root]
        # Standard output is for the command's own result, such as JSON.
        with at(self.source.place), _importing_from(folders), redirect_stdout(sys.stderr):
            with closing(records), self._reporting_errors(lambda: records.size + frames.size):
                _consume(self._result(job), records, frames, job.head)
            if records.size and frames.size:
                raise DataError("it gives both records and frames. Let it give one kind.")
            return records.parts() if records.size else frames.parts()

    def _result(self, job: Job[PythonSource]) -> Any:
        function, arguments = self._function(), dict(self.source.args)
        # A resource that has been called, as those of dlt's own sources are, takes no more arguments.
        if _is_dlt(function) and getattr(function, "args_bound", True):
            if arguments:
                raise UsageError("the resource has its arguments already. Remove `args`.")
            return function
        if not callable(function):
            raise UsageError(f"it is a {type(function).__name__}, not a function.")
        if self.source.cursor:
            arguments["since"] = job.since
        try:
            inspect.signature(function).bind(**arguments)
        except TypeError as error:
            remedy = "With a `cursor` it gets `since`, and otherwise only its `args`."
            raise UsageError(f"it cannot be called: {error}. {remedy}") from None
        return function(**arguments)

    def _function(self) -> Any:
        if not isinstance(reference := self.source.python, str):
            return reference
        module_name, _, name = reference.rpartition(":")
        if not (files := self.local_files()):
            module = import_module(module_name)
        elif files[0].is_file():
            module = module_from_file(files[0], f"prepline_source_{fingerprint(str(files[0]))}")
        else:
            raise UsageError(f"there is no file {files[0]}.")
        try:
            return reduce(getattr, name.split("."), module)
        except AttributeError:
            functions = [key for key, value in vars(module).items() if callable(value) and key[0] != "_"]
            raise UsageError(f"{module_name} has no {name!r}. {suggest(name, functions)}") from None

    @contextmanager
    def _reporting_errors(self, rows: Callable[[], int]) -> Iterator[None]:
        try:
            yield
        except (Exception, SystemExit) as error:
            # prepline's own errors pass, and so does the exit with which it answers SIGTERM.
            origin = Path(traceback.extract_tb(error.__traceback__)[-1].filename)
            if isinstance(error, PreplineError | SystemExit) and origin.is_relative_to(_LIBRARY):
                raise
            details = redactor().error(scrubbed(str(error), credentials_in(self.source.args)))
            if sensitive_columns():
                status = http_status(error)
                details = f"status {status}" if status else "its message may quote a `sensitive` value"
            cause = f"{type(error).__name__}: {' '.join(details.split())[:_LONGEST_CAUSE].rstrip('.')}"
            message = f"{self._line_of(error)}after {counted(rows(), 'row')}, it raised {cause}."
            if isinstance(error, PassingFault) or is_transient(error):
                raise transient_error(error, message) from None
            raise DataError(f"{message} None of those rows is loaded.") from None

    def _line_of(self, error: BaseException) -> str:
        """The last that ran in the project's own code. A library may have wrapped the error."""
        for cause in (error.__cause__, error):
            for frame in reversed(traceback.extract_tb(cause.__traceback__) if cause else []):
                file = Path(frame.filename)
                if file in self.local_files() or (
                    file.is_relative_to(self.root) and "site-packages" not in file.parts
                ):
                    return f"in line {frame.lineno} of {self.label_of(file)}, "
        return ""


def _consume(result: Any, records: RecordBuffer, frames: FrameBuffer, head: int | None) -> None:
    if inspect.isawaitable(result) or inspect.isasyncgen(result):
        getattr(result, "close", lambda: None)()
        raise UsageError("it is asynchronous. Call it from a plain function, or make it a dlt resource.")
    if _is_dlt(result) and len(resources := getattr(result, "selected_resources", ())) > 1:
        raise UsageError(
            f"it is a dlt source of several tables: {', '.join(resources)}. Return one, as in "
            f"`source.resources[{next(iter(resources))!r}]`."
        )
    if result is None or isinstance(result, str | bytes):
        raise DataError(
            f"it returns {'nothing' if result is None else 'text'}. Let it return or yield records."
        )
    is_one = is_record(result) or is_frame(result) or not isinstance(result, Iterable)
    items = iter([result] if is_one else result)
    try:
        for item in items:
            if type(item) is dict or is_record(item):
                records.add(item)
            elif is_frame(item):
                frames.add(item)
            else:
                for record in item if isinstance(item, list | tuple | Iterator) else [item]:
                    records.add(record)
            if head is not None and records.size + frames.size >= head:
                break
    finally:
        # A generator then frees what it holds, such as a connection.
        getattr(items, "close", lambda: None)()


def _is_dlt(value: object) -> bool:
    return any(kind.__name__ in ("DltResource", "DltSource") for kind in type(value).__mro__)


@contextmanager
def _importing_from(folders: Iterable[Path]) -> Iterator[None]:
    """They come last, so that a project's `email.py` or `tasks` hides no library."""
    added = [folder for folder in dict.fromkeys(map(str, folders)) if folder not in sys.path]
    sys.path.extend(added)
    try:
        yield
    finally:
        for folder in added:
            sys.path.remove(folder)
