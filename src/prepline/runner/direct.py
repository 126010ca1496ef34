"""Driving a run without Prefect."""

import time

from prepline.errors import PassingFault
from prepline.report import RunReport
from prepline.runner.run import RETRY_DELAYS, Run, Unit


def drive(run: Run) -> RunReport:
    with run.open():
        for unit in run.units():
            _persist(run, unit)
    return run.report


def _persist(run: Run, unit: Unit) -> None:
    for delay in RETRY_DELAYS:
        try:
            return run.perform(unit)
        except PassingFault as fault:
            run.options.progress(f"{fault} Trying again in {delay} s.")
            time.sleep(delay)
    return run.perform(unit)
