"""Hands stored results to Great Expectations' builder of Data Docs."""

import html
from collections.abc import Iterator, Sequence
from datetime import UTC
from itertools import groupby
from pathlib import Path
from typing import Any

import great_expectations as gx
from great_expectations.core import ExpectationSuiteValidationResult, ExpectationValidationResult
from great_expectations.data_context.data_context.ephemeral_data_context import EphemeralDataContext
from great_expectations.data_context.types.base import DataContextConfig, InMemoryStoreBackendDefaults
from great_expectations.data_context.types.resource_identifiers import (
    ExpectationSuiteIdentifier,
    ValidationResultIdentifier,
)
from great_expectations.expectations import registry
from great_expectations.expectations.expectation_configuration import ExpectationConfiguration
from great_expectations.render.renderer.site_builder import SiteBuilder
from great_expectations.validator.validation_statistics import calc_validation_statistics

from prepline.report import CheckReport, RunReport

# Data Docs draw charts for these, which fails on a result that is in words or hidden.
_DRAWN = ("expect_column_quantile_values_to_be_between", "expect_column_kl_divergence_to_be_less_than")


def build_site(reports: Sequence[RunReport], folder: Path) -> Path:
    defaults = InMemoryStoreBackendDefaults(init_temp_docs_sites=False)
    context = EphemeralDataContext(
        DataContextConfig(store_backend_defaults=defaults, analytics_enabled=False)
    )
    # Otherwise the pages send the context's id to a public server, in the URL of their logo.
    context.variables.data_context_id = None  # type: ignore[assignment]
    for report in reports:
        for key, result in _gates(report):
            context.validation_results_store.set(key, result)
    backend = {"class_name": "TupleFilesystemStoreBackend", "base_directory": str(folder.resolve())}
    SiteBuilder(context, backend, site_name="prepline", show_how_to_buttons=False).build()
    return folder / "index.html"


def _gates(report: RunReport) -> Iterator[tuple[ValidationResultIdentifier, Any]]:
    run = gx.RunIdentifier(run_name=report.run_id, run_time=report.started_at.astimezone(UTC))
    for (table, gate), checks in groupby(report.checks(), key=lambda found: found[:2]):
        suite, results = f"{table}.{gate}", [_result(check) for *_, check in checks]
        statistics = calc_validation_statistics(results)._asdict()
        meta = {
            "great_expectations_version": gx.__version__,
            "run_id": run.to_json_dict(),
            "active_batch_definition": {"data_asset_name": table},
        }
        success = statistics.pop("success")
        result = ExpectationSuiteValidationResult(success, results, suite, statistics=statistics, meta=meta)
        yield ValidationResultIdentifier(ExpectationSuiteIdentifier(suite), run, table), result


def _result(check: CheckReport) -> ExpectationValidationResult:
    """Data Docs escape neither descriptions nor values, and fail on results of a shape they do not expect."""
    stored = check.result or {}
    configuration, found = stored.get("expectation_config", {}), stored.get("result", {})
    known = registry.list_registered_expectation_implementations()
    # The pages validate the arguments again, and `${NAME}` is not a number.
    has_variables = "${" in str(configuration.get("kwargs"))
    if configuration.get("type") not in known or configuration["type"] in _DRAWN or has_variables:
        # Unknown types include the implied checks, and those of a plugin that is not loaded.
        configuration = {
            "type": "unexpected_rows_expectation",
            "kwargs": {"unexpected_rows_query": "{batch}"},
        }
    if "element_count" in found:
        listed = [_escaped(value) for value in found.get("partial_unexpected_list", [])]
        found = {**found, "partial_unexpected_list": listed}
    else:
        found = {"observed_value": _escaped(check.observed)}
    # Of the arguments only the column shows, as the heading of its section.
    arguments = {k: _escaped(v) if k == "column" else v for k, v in configuration["kwargs"].items()}
    shown = {**configuration, "kwargs": arguments, "description": _escaped(check.description)}
    return ExpectationValidationResult(
        success=check.verdict == "pass",
        expectation_config=ExpectationConfiguration(**shown),
        result=found,
    )


def _escaped(value: object) -> str:
    # The pages also fill in templates at dollar signs.
    return html.escape(str(value)).replace("$", "&#36;")
