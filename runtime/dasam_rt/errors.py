"""All that DASAM raises on purpose. A message names the file, the cause and the next step."""

import re

SECRETS = re.compile(r"(?<=://)[^/\s@]+@|(?<=[^\s?])\?[^\s'\"]*=[^\s'\"]*|\?[\w%.~-]{8,}")


class DasamError(Exception):
    """The root of the errors that a user can act on."""


class UsageError(DasamError, ValueError):
    """A wrong option, setting or argument."""


class InputError(DasamError, ValueError):
    """An image or a label that cannot be used."""


class InTheWayError(InputError):
    """A file in a result's place that may not be replaced."""

    def __init__(self, message: str, name: str = "") -> None:
        super().__init__(message)
        self.mask = name


class ModelError(DasamError, ValueError):
    """A checkpoint or a bundle that cannot be used."""


class BackendError(DasamError, RuntimeError):
    """An inference engine that cannot start, or gives wrong results."""


class UnsupportedGpuError(BackendError):
    """Another GPU backend may work."""


def without_secrets(text: str) -> str:
    """`text` without the query or the password of any URL in it."""
    return SECRETS.sub("", text)


def first_line(error: BaseException) -> str:
    """A library's error, short enough to quote."""
    lines = without_secrets(str(error)).strip().splitlines()
    return lines[0][:300].rstrip(".") if lines else type(error).__name__


def cause_of(error: Exception, what: str) -> str:
    """Why an input failed, whatever went wrong."""
    if isinstance(error, DasamError | OSError):
        return str(error)
    if isinstance(error, MemoryError) or "allocate" in str(error):
        return f"There is too little memory to map {what}. Free some, or lower DASAM_THREADS."
    return f"{what} cannot be mapped ({first_line(error)})."


def out_of_memory(batch: int) -> BackendError:
    advice = "Use a smaller --batch" if batch > 1 else "Free the GPU, or use --backend openvino"
    return BackendError(f"The GPU ran out of memory at a batch size of {batch}. {advice}.")
