"""Correct, measure and certify a predictor you cannot change, from a few labels."""

lazy import trueup.minimax as minimax
lazy import trueup.terms as terms
lazy from trueup.diagnostics.cross_checks import cross_checks
lazy from trueup.diagnostics.error_profile import where_wrong
lazy from trueup.diagnostics.export import to_arviz, to_numpyro
lazy from trueup.diagnostics.sensitivity import sensitivity
lazy from trueup.errors import ClusterError, InputError, ModelFileError, NumericalError, TrueupError
lazy from trueup.inference.collection import Estimates
lazy from trueup.inference.estimates import RiskEstimate
lazy from trueup.inference.evaluation import evaluate, evaluate_all
lazy from trueup.inference.regression import regress
lazy from trueup.reporting.diagnostic_figures import plot
lazy from trueup.reporting.findings import Run
lazy from trueup.reporting.page import report
lazy from trueup.reporting.summary import summary
lazy from trueup.residual.classifier import ResidualClassifier
lazy from trueup.residual.gate import Gate
lazy from trueup.residual.prior import Prior
lazy from trueup.residual.regressor import ResidualRegressor
lazy from trueup.rewrite.class_prior import ClassPrior
lazy from trueup.rewrite.classifier import RewriteClassifier
lazy from trueup.rewrite.prior_model import estimate_class_prior
lazy from trueup.rewrite.risk import estimate_risk
lazy from trueup.selective.classifier import SelectiveClassifier
lazy from trueup.selective.pool_bounds import certify, lipschitz_bounds
lazy from trueup.selective.regressor import SelectiveRegressor
lazy from trueup.sheet.selection import select_labels
lazy from trueup.workflow.demos import demo
lazy from trueup.workflow.prediction import load, predict
lazy from trueup.workflow.running import run
lazy from trueup.workflow.selecting import select

__all__ = [
    "ClassPrior",
    "ClusterError",
    "Estimates",
    "Gate",
    "InputError",
    "ModelFileError",
    "NumericalError",
    "Prior",
    "ResidualClassifier",
    "ResidualRegressor",
    "RewriteClassifier",
    "RiskEstimate",
    "Run",
    "SelectiveClassifier",
    "SelectiveRegressor",
    "TrueupError",
    "certify",
    "cross_checks",
    "demo",
    "estimate_class_prior",
    "estimate_risk",
    "evaluate",
    "evaluate_all",
    "lipschitz_bounds",
    "load",
    "minimax",
    "plot",
    "predict",
    "regress",
    "report",
    "run",
    "select",
    "select_labels",
    "sensitivity",
    "summary",
    "terms",
    "to_arviz",
    "to_numpyro",
    "where_wrong",
]
