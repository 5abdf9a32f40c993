"""The one exception that reaches users without a traceback."""


class VprimError(Exception):
    """A failure whose message, in a line or two, names the cause and the cure."""
