"""The errors that trueup raises on purpose. Each message names the cause and the remedy."""


class TrueupError(Exception):
    """Base of every error below; the CLI prints these without a traceback."""


class InputError(TrueupError, ValueError):
    """The data or the settings cannot be used as given."""


class ModelFileError(TrueupError, ValueError):
    """A saved model is damaged, foreign or from a newer version."""


class NumericalError(TrueupError, ArithmeticError):
    """A computation failed, so there is no result to trust."""


class ClusterError(TrueupError, RuntimeError):
    """A Dask cluster could not be reached, or could not finish the work."""
