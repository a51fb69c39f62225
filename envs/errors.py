"""The project's error and warning types, and helpers that make a message name the cause."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches

from pydantic import ValidationError


class InputError(ValueError):
    """Something that the user supplied can't be used. The message says what, and why."""


class ConvergenceWarning(UserWarning):
    """A solver reached its limit before it converged. The run is then marked `diverged`."""


@contextmanager
def naming(place: str) -> Iterator[None]:
    """Put `place` before the message of any InputError."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{place}: {error}") from error


def unknown(kind: str, name: str, known: Iterable[str]) -> str:
    """A message for a name that isn't among the known ones, with the likeliest one meant."""
    choices = list(known)
    close = get_close_matches(name.lower(), choices, n=1)
    hint = f"Did you mean {close[0]!r}? " if close else ""
    return f"unknown {kind} {name!r}. {hint}Known: {', '.join(choices) or 'none'}"


def explain(error: ValidationError, subject: str, keys: Iterable[str]) -> InputError:
    """Pydantic's findings about `subject`, whose valid keys are `keys`, as one InputError."""
    known = list(keys)
    problems = []
    for problem in error.errors():
        key = str(problem["loc"][0]) if problem["loc"] else ""
        if problem["type"] in ("extra_forbidden", "unexpected_keyword_argument"):
            problems.append(unknown("key", key, known))
        elif problem["type"].startswith("missing") and len(problem["loc"]) == 1:
            problems.append(f"{key} is missing")
        else:
            reason = problem["msg"].removeprefix("Value error, ")
            problems.append(f"{key}: {reason} (got {problem['input']!r})" if key else reason)
    return InputError(f"{subject}: " + "; ".join(dict.fromkeys(problems)))
