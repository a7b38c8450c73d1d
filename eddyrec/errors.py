"""The exceptions that eddyrec raises on purpose."""

EXIT_FOR_GOOD = 78  # a worker's exit status when restarting it cannot help


class EddyrecError(Exception):
    """Says what happened and what to do next; shown to people without a traceback."""


class InputError(EddyrecError, ValueError):
    """An event, a file, a request or a setting that cannot be used."""


class UnavailableError(EddyrecError):
    """A server or a program could not be reached or started. Trying again may help."""


class LateError(UnavailableError):
    """Kafka has what was sent, but it has not taken effect yet. It must not be sent again."""


class StateError(EddyrecError):
    """Going on would lose, double or misread stored data. Trying again does not help."""


class TrainingError(EddyrecError):
    """No new version of a model could be fitted. The serving one stays."""


class FencedError(EddyrecError):
    """This worker no longer owns a partition: another took it, or Redis went back in time."""
