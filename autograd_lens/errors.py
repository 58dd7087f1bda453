"""The errors that autograd_lens raises. Each message names the cause and the remedy."""


class LensError(Exception):
    """Base of every error that comes from autograd_lens rather than from the traced code."""


class ArgumentError(LensError, ValueError):
    """An argument has the wrong type, shape, dtype, device or value."""


class NotFoundError(LensError, LookupError):
    """No node, tensor or file answers to the request."""


class UnavailableError(LensError):
    """The answer needs values that are gone, or something that the lens cannot see."""
