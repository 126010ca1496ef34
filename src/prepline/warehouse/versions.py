"""The folders of Parquet files that releases rest on. Each lasts as long as a release that reads it."""

import json
import shutil
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from prepline.warehouse.folder import Warehouse, flush


class Versions:
    """A folder is noted before it is made, so that a killed run leaves none for good. Use it under the lock."""

    def __init__(self, warehouse: Warehouse) -> None:
        self.warehouse, self._file = warehouse, warehouse.folder / "versions.json"
        self._place = str(warehouse.path.resolve())
        noted = json.loads(self._file.read_text()) if self._file.exists() else {}
        # A copy of the project must not clear what the original reads.
        self.readers: dict[str, list[str]] = noted["folders"] if noted.get("warehouse") == self._place else {}
        """The releases that read each folder."""

    def are_present(self, release: str | None) -> bool:
        return all(Path(folder).is_dir() for folder, releases in self.readers.items() if release in releases)

    def note(self, folder: Path) -> Path:
        self.readers[str(folder)] = []
        self._save()
        return folder

    def hold(self, release: str, views: Iterable[str]) -> None:
        """Keep the folders that the release's views name. Their names are random, and so unmistakable."""
        text = "\n".join(views)
        for folder, releases in self.readers.items():
            if Path(folder).name in text:
                releases.append(release)
        self._save()

    def clear(self, current: str | None) -> None:
        """Remove what neither the current release nor a kept one reads. What resists is tried again later."""
        if not self.readers:
            return
        alive = {current, *self.warehouse.kept_releases()}
        for folder, releases in list(self.readers.items()):
            self.readers[folder] = [release for release in releases if release in alive]
            if not self.readers[folder]:
                shutil.rmtree(folder, ignore_errors=True)
                if not Path(folder).exists():
                    del self.readers[folder]
        with suppress(OSError):
            self._save()

    def _save(self) -> None:
        aside = self.warehouse.scratch / self._file.name
        aside.write_text(json.dumps({"warehouse": self._place, "folders": self.readers}))
        flush(aside)
        aside.replace(self._file)
