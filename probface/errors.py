"""The one error and the one warning that probface raises about its input."""

from collections.abc import Collection


class ProbfaceError(ValueError):
    """Bad input. The message is one line that names the cause."""


class ProbfaceWarning(UserWarning):
    """Input that was used, but is probably not what the user meant."""


def check_choice(name: str, value: object, choices: Collection[str]) -> None:
    if value not in choices:
        raise ProbfaceError(f"{name} must be one of {', '.join(choices)}, not {value!r}")
