"""How a bug is written: as a list of `(owner, attribute, replacement)`."""


def always(value):
    return lambda *_, **__: value


def wrapped(owner, name, around):
    """`around` gets the real function, and then its arguments."""
    real = getattr(owner, name)
    return owner, name, lambda *arguments, **keywords: around(real, *arguments, **keywords)
