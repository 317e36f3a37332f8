"""The exception family. Every message names the cause and the fix."""


class DebiasError(Exception):
    """Base of every deliberate error."""


class ModelError(DebiasError):
    """The model cannot be read, or is of a kind that the call does not support."""


class DataError(DebiasError):
    """Costs, noise, labels or options are malformed or do not fit the model."""


class SizeError(DebiasError):
    """The request passes a documented limit on memory or time."""


class SolveError(DebiasError):
    """A solve ended without a proof of optimality."""


class InfeasibleError(SolveError):
    """No decision satisfies the constraints."""


class UnboundedError(SolveError):
    """The objective has no finite optimum at these costs."""
