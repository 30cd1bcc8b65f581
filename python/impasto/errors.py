"""Each message is one line that names the cause and the remedy."""


class Error(Exception):
    """Whatever Impasto refuses or fails at."""


class InvalidArgumentError(Error, ValueError):
    """An option, a prompt or another input of the caller's."""


class BadCheckpointError(Error):
    """A model file is damaged, incomplete or inconsistent."""


class UnsupportedError(Error):
    """The input is sound, but Impasto cannot run it."""


class NotFoundError(Error, FileNotFoundError):
    """A file, folder or repository is absent or closed to this user."""


class NetworkError(Error, ConnectionError):
    """The Hub could not be reached, or broke off."""


class OutOfResourcesError(Error, MemoryError):
    """Memory or disk space."""


class DeviceError(Error):
    """The GPU or its driver."""
