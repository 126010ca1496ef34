"""What a run and a rollback both do around their work: the lock, the draft and the record."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress

from prepline.engines.duck import DuckEngine
from prepline.errors import Blocked, PreplineError, error_text
from prepline.report import RunReport, Status
from prepline.warehouse.draft import Draft, ParquetStorage
from prepline.warehouse.folder import Warehouse, WarehouseError
from prepline.warehouse.history import RunFilter
from prepline.warehouse.objects import Claim
from prepline.warehouse.records import RunLog, new_report


class Session:
    def __init__(self, claim: Claim, *, keep_releases: int, keep_runs: int) -> None:
        self._claim, self.warehouse = claim, Warehouse(claim.warehouse)
        self.log, self.report = RunLog(self.warehouse), new_report(self.warehouse, claim.pipeline)
        self._keep_releases, self._keep_runs = keep_releases, keep_runs
        self._own_runs = RunFilter(claim)

    @contextmanager
    def open(
        self,
        memory_limit: str | None = None,
        on_wait: Callable[[], None] = lambda: None,
        parquet: ParquetStorage | None = None,
    ) -> Iterator[Draft]:
        """An error inside is recorded in the report, and is raised with the report attached."""
        with self._recording_errors(), self.warehouse.locked(on_wait), ExitStack() as closing:
            # Ids give the order of releases, so the run takes its id only once it has the lock.
            self.report.restart_clock()
            closing.callback(self._record)
            with self._recording_errors():
                self.log.save(self.report)
                engine = closing.enter_context(
                    DuckEngine(memory_limit=memory_limit, scratch=self.warehouse.scratch)
                )
                draft = Draft(engine, self.warehouse, self._claim, closing, parquet)
                self._own_runs = RunFilter(self._claim, draft.history.own.former)
                self.log.close_killed(self.report.run_id, draft.previous_id)
                if lost := [damage for at, damage in draft.damage.items() if at in draft.objects.claimed]:
                    self.report.warn(f"a Parquet file of the last release is damaged: {lost[0]}.")
                yield draft

    def publish(self, draft: Draft, parent: str | None, status: Status = "published") -> None:
        self.report.stop_clock()
        # If the process dies just after publishing, this is the record that is left.
        self.log.save(self.report)
        published = self.report.model_copy(update={"status": status})
        self.log.copy_into(draft.file, published, self._keep_runs, self._own_runs)
        same_group = draft.publish(self.report.run_id, parent, self._keep_releases, status == "rolled_back")
        self.report.end(status, self.report.error)
        if not same_group:
            self.report.warn(
                f"{self.warehouse.path} lost its group and that group's access, because this user is not a "
                "member. Add the user to the group, and set the file's group and mode again."
            )

    def save_record(self) -> None:
        """After publishing, when a full disk must not fail the run."""
        with suppress(OSError):
            self.log.save(self.report)

    @contextmanager
    def _recording_errors(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            place = error.filename or self.warehouse.folder
            failure = WarehouseError(
                f"{place}: {error.strerror or error}. Check the disk's space and permissions."
            )
            _record_error(self.report, failure)
            raise failure from error
        except BaseException as error:
            _record_error(self.report, error)
            raise

    def _record(self) -> None:
        self.report.stop_clock()
        # On a full disk the run's own outcome matters more than its record.
        with suppress(OSError):
            self.log.save(self.report)
            self.warehouse.share_access()
            self.log.prune(self._keep_runs, self._own_runs)


def _record_error(report: RunReport, error: BaseException) -> None:
    if isinstance(error, PreplineError):
        error.attach_report(report)
    if report.status == "running":
        cause = error_text(error) if isinstance(error, Exception) else "the run was interrupted."
        report.end("blocked" if isinstance(error, Blocked) else "failed", cause)
