"""Every case by name, in the report's sections."""

from analysis.speed.cases import (
    classification,
    diagnostics,
    evaluation,
    regression,
    selective,
    streaming,
    workflow,
)

SECTIONS = {
    "Regression": regression.CASES,
    "Classification": classification.CASES,
    "Evaluation": evaluation.CASES,
    "Certificates and selection": selective.CASES,
    "Posterior draws and diagnostics": diagnostics.CASES,
    "Whole jobs and commands": workflow.CASES,
    "Pools on disk": streaming.CASES,
}
CASES = {case.name: case for cases in SECTIONS.values() for case in cases}
