"""The folder of a Parquet delivery, on any file system."""

import json
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from prepline.delivery.tables import Shipment
from prepline.errors import DataError, PreplineError
from prepline.remote.location import Location
from prepline.warehouse.folder import flush

FORMAT = 1
Json = dict[str, Any]


class Folder:
    def __init__(self, shipment: Shipment, root: Path) -> None:
        path = shipment.delivery.path or ""
        self._shipment, self._is_local = shipment, "://" not in path
        address = str(root / Path(path).expanduser()) if self._is_local else path
        self._location = Location(address.rstrip("/"), shipment.delivery.storage_options)

    def read(self, file: str) -> Json:
        """Empty if the file is not there."""
        with self._location.reporting_errors():
            try:
                text = self._location.fs.cat_file(self._path(file))
            except FileNotFoundError:
                return {}
        found = {}
        with suppress(ValueError):
            found = json.loads(text)
        found = found if isinstance(found, dict) and "prepline_format" in found else {}
        what = f"{self._location.displayed}/{file}"
        self._shipment.owner.check(
            what, found.get("pipeline"), found.get("warehouse"), "Choose another `path`."
        )
        if found["prepline_format"] > FORMAT:
            raise DataError(
                f"{self._location.displayed}/{file} was written by a newer prepline. Upgrade prepline."
            )
        return found

    def has_all(self, table: str, files: Iterable[str]) -> bool:
        with self._location.reporting_errors():
            return set(map(self._path, files)) <= set(self._location.fs.find(self._path(table)))

    def write(self, file: str, **content: object) -> None:
        """A reader finds the old content or the new."""
        owner = self._shipment.owner
        heading = {"prepline_format": FORMAT, "pipeline": owner.pipeline, "warehouse": owner.warehouse}
        text, path = json.dumps(heading | content, indent=1).encode(), self._path(file)
        with self._location.reporting_errors():
            fs = self._location.fs
            if fs.async_impl:
                # An object appears whole.
                fs.pipe_file(path, text)
                return
            fs.makedirs(self._location.path, exist_ok=True)
            fs.pipe_file(aside := self._path("_prepline_writing"), text)
            self._flush(aside)
            fs.mv(aside, path)

    def upload(self, files: Mapping[str, Path]) -> None:
        def put(file: str) -> None:
            fs, path = self._location.fs, self._path(file)
            if not fs.async_impl:
                fs.makedirs(path.rpartition("/")[0], exist_ok=True)
            fs.put_file(str(files[file]), path)
            self._flush(path)

        with self._location.reporting_errors():
            self._location.for_each(put, list(files))

    def remove(self, files: Sequence[str]) -> bool:
        """False if some are left, for the next delivery to try again. This one is complete all the same."""

        def remove(file: str) -> None:
            with suppress(FileNotFoundError):
                self._location.fs.rm_file(self._path(file))

        try:
            with self._location.reporting_errors():
                self._location.for_each(remove, [file for file in files if ".." not in file.split("/")])
        except PreplineError as error:
            self._shipment.warn(f"files of earlier deliveries were not removed: {error}")
            return False
        return True

    def _path(self, file: str) -> str:
        return f"{self._location.path}/{file}"

    def _flush(self, path: str) -> None:
        if self._is_local:
            flush(Path(path))
