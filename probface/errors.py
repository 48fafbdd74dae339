"""The one error and the one warning that probface raises about its input."""

from collections.abc import Collection


class ProbfaceError(ValueError):
    """Bad input. The message is one line that names the cause.

    Example:
        >>> try:
        ...     pf.align("absent.jpg")
        ... except pf.ProbfaceError as error:
        ...     print(error)
        absent.jpg: cannot be read as an image (No such file or directory)
    """


class ProbfaceWarning(UserWarning):
    """Input that was used, but is probably not what the user meant.

    Example:
        >>> import warnings
        >>> with warnings.catch_warnings(record=True, action="always", category=pf.ProbfaceWarning) as caught:
        ...     answer = pf.verify(pf.demo.portrait(), pf.demo.portrait()[:40])
        >>> print(caught[0].message)
        the second input: no face was found, so the answer is the prior
    """


def check_choice(name: str, value: object, choices: Collection[str]) -> None:
    if value not in choices:
        raise ProbfaceError(f"{name} must be one of {', '.join(choices)}, not {value!r}")
