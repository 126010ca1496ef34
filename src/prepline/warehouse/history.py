"""Each pipeline's history in a release: its rollback targets, and the tables that must be rebuilt."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Self

from prepline.report import Record
from prepline.warehouse.draft_file import DraftFile
from prepline.warehouse.folder import WarehouseError, stamp_of
from prepline.warehouse.objects import Claim
from prepline.warehouse.release import Release, open_release

HISTORY = ("release", "history")


class PipelineHistory(Record):
    changed_by: str = ""
    """The run or rollback that last changed its tables."""
    parent: str | None = None
    """The release that a rollback returns to."""
    undo: str | None = None
    """If its last change was a rollback, the release that this replaced."""
    kept: dict[str, str | None] = {}
    """The releases that are kept for it, each with its stamp unless someone had written to it."""
    former: dict[str, str | None] = {}
    """Its earlier identities, each with the release that ended it."""


class History(Record):
    pipelines: dict[str, PipelineHistory] = {}
    """By identity."""
    untrusted: list[str] = []
    """The owners that were not rebuilt since someone wrote to the file."""

    @classmethod
    def of(cls, release: Release | None) -> Self:
        if release and release.format == 1:
            return cls(pipelines=_from_format_1(release))
        return cls.model_validate((release and release.document(*HISTORY)) or {})

    def latest(self, identities: Iterable[str]) -> PipelineHistory:
        known = (self.pipelines[identity] for identity in identities if identity in self.pipelines)
        return max(known, key=lambda history: history.changed_by, default=PipelineHistory())

    def hand_over(self, claim: Claim, release: Release | None) -> PipelineHistory:
        """The pipeline's history, which continues those of its predecessors."""
        identity = claim.pipeline.identity
        former = [other.identity for other in claim.predecessors(release.objects if release else {})]
        own = self.latest([identity, *former]).model_copy(deep=True)
        for other in (identity, *former):
            if history := self.pipelines.get(other):
                own.kept |= history.kept
                own.former |= history.former
                history.kept = {}
        own.former |= dict.fromkeys(former)
        self.pipelines[identity] = own
        return own

    def stamps(self) -> dict[str, str | None]:
        """Of the releases that are kept for any pipeline."""
        return {release: stamp for one in self.pipelines.values() for release, stamp in one.kept.items()}

    def retain(self, own: PipelineHistory, present: Iterable[str], most: int) -> None:
        """Each pipeline has its own number of releases, so a busy one cannot evict another's rollback."""
        listed = self.stamps()
        candidates = [release for release in present if release in own.kept or release not in listed]
        candidates.sort(key=lambda release: (release == own.undo, release == own.parent, release))
        own.kept = {release: own.kept.get(release) for release in candidates[-most:]}


class DraftHistory:
    """The history as one run or rollback of one pipeline extends it."""

    def __init__(self, file: DraftFile, claim: Claim, damaged: Iterable[str]) -> None:
        """`damaged` are the owners that have lost Parquet files."""
        self._file, self._claim, self._history = file, claim, History.of(file.previous)
        self._left_out: set[str] = set()
        self.own = self._history.hand_over(claim, file.previous)
        if file.previous and not file.previous_is_intact:
            owners = {owner for owner, title in file.previous.titles() if title == "memory"}
            self._history.untrusted = sorted(owners)
        self._history.untrusted = sorted({*self._history.untrusted, *damaged})
        self.trusted = claim.owners.isdisjoint(self._history.untrusted)
        """Whether the pipeline's tables in the last release are sure to be as prepline wrote them."""

    def distrust(self) -> None:
        """Have this run rebuild all of the pipeline's tables."""
        self.trusted = False

    def leave_out(self, owners: Iterable[str]) -> None:
        """This run does not rebuild them, so they are trusted no more than before."""
        self._left_out.update(owners)

    def stamps(self) -> dict[str, str | None]:
        return self._history.stamps()

    def restore_trust(self, owners: set[str], earlier: Release) -> None:
        """Restored tables are trusted as they were in that release, unless someone has written to it since."""
        intact = self.stamps().get(earlier.run_id or "") == stamp_of(earlier.path)
        untrusted = owners.intersection(History.of(earlier).untrusted) if intact else owners
        self._history.untrusted = sorted(set(self._history.untrusted) - owners | untrusted)

    def record_change(self, run_id: str, parent: str | None, rollback: bool) -> None:
        self.own.changed_by, self.own.parent = run_id, parent
        self.own.undo = self._file.previous_id if rollback else None

    def finish(self, run_id: str, keep: int, rollback: bool) -> dict[str, Any]:
        """Choose the `keep` releases to retain, and return the document for the new release."""
        history, own, warehouse = self._history, self.own, self._file.warehouse
        if not rollback:
            # A run that did not trust its tables has rebuilt them all.
            rebuilt = self._claim.owners - self._left_out
            history.untrusted = [owner for owner in history.untrusted if owner not in rebuilt]
        own.former = {identity: end or run_id for identity, end in own.former.items()}
        if leaving := self._file.previous_id:
            own.kept[leaving] = warehouse.stamp() if self._file.previous_is_intact else None
            history.retain(own, {*warehouse.kept_releases(), leaving}, keep)
        return history.model_dump()


@dataclass(frozen=True)
class RunFilter:
    """Selects a pipeline's runs, including those from before it was named, renamed or moved."""

    claim: Claim
    former: Mapping[str, str | None] = field(default_factory=dict)

    @classmethod
    def read(cls, claim: Claim) -> Self:
        # The runs matter most when the file cannot be read.
        with suppress(WarehouseError), open_release(claim.warehouse) as release:
            return cls(claim, History.of(release).hand_over(claim, release).former)
        return cls(claim)

    def matches(self, run_id: str, identity: str) -> bool:
        own = self.claim.pipeline
        if identity in (own.identity, f"file:{own.file}", self.claim.stem):
            return True
        return identity in self.former and run_id <= (self.former[identity] or run_id)


def _from_format_1(release: Release) -> dict[str, PipelineHistory]:
    """Format 1 had one chain of releases for all pipelines. Its list of runs tells whose each was."""
    found, before = {}, None
    for run_id, stem, status in release.publications():
        found[stem] = PipelineHistory(changed_by=run_id, parent=before if status == "published" else None)
        if run_id == release.run_id:
            found[stem].parent = release.parent
            found[stem].undo = (release.document("release", "rollback") or {}).get(run_id)
        before = run_id
    for history in found.values():
        history.kept = dict.fromkeys(filter(None, [history.parent, history.undo]))
    return found
