"""The logs of processes that keep running: JSON lines or plain text, with the settings' secrets taken out."""

import json
import logging
import re
import sys
import threading
from contextlib import suppress
from datetime import UTC, datetime
from urllib.parse import parse_qsl, unquote, urlsplit

from eddyrec.config import Settings
from eddyrec.display import err

_HIDDEN = "***"
_LOGIN = re.compile(r"(?<=://)[^\s/]+(?=@)")
_STANDARD = {*vars(logging.makeLogRecord({})), "message", "asctime", "color_message"}
# They log every rebalance and retry. What they cannot get over reaches us as an exception.
_NOISY = ("aiokafka", "kafka", "faust", "mode")


def _secrets_of(settings: Settings) -> set[str]:
    http, kafka = settings.http, settings.kafka_security
    found = {*http.read_keys, *http.write_keys, *http.admin_keys}
    found |= {own.get_secret_value() for own in (kafka.password, kafka.key_password) if own}
    password = settings.redis.partition("://")[2].rpartition("@")[0].partition(":")[2]
    found |= {password, unquote(password)}
    with suppress(ValueError):
        found |= {value for name, value in parse_qsl(urlsplit(settings.redis).query) if "password" in name}
    return (found | {repr(own)[1:-1] for own in found}) - {""}


class Formatter(logging.Formatter):
    """What a call gives as `extra` becomes fields of the JSON."""

    def __init__(self, role: str, settings: Settings, as_json: bool) -> None:
        super().__init__(f"%(asctime)s {role} %(levelname)s %(message)s")
        self.as_json, self._role = as_json, role
        self._secrets = sorted(_secrets_of(settings), key=len, reverse=True)

    def format(self, record: logging.LogRecord) -> str:
        if not self.as_json:
            return self._clean(super().format(record))
        extra = {name: value for name, value in vars(record).items() if name not in _STANDARD}
        if record.exc_info:
            extra["traceback"] = self.formatException(record.exc_info)
        fields: dict[str, object] = {
            "ts": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "role": self._role,
            "pid": record.process,
            "logger": record.name,
        }
        for name, value in ({"message": record.getMessage()} | extra).items():
            fields[name] = value if isinstance(value, int | float) else self._clean(str(value))
        return json.dumps(fields)

    def _clean(self, text: str) -> str:
        for secret in self._secrets:
            text = text.replace(secret, _HIDDEN)
        return _LOGIN.sub(_HIDDEN, text)


def configure(role: str, settings: Settings) -> None:
    """Send all of this process's logs, warnings and uncaught errors to standard error."""
    as_json = settings.log_format == "json" or (settings.log_format == "auto" and not sys.stderr.isatty())
    handler = logging.StreamHandler()
    handler.setFormatter(Formatter(role, settings, as_json))
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    logging.captureWarnings(True)
    logging.getLogger("eddyrec").setLevel(settings.log_level.upper())
    logging.getLogger(__name__).setLevel(logging.INFO)
    for name in _NOISY:
        logging.getLogger(name).setLevel(logging.CRITICAL)
    sys.excepthook = lambda _, error, __: logging.critical("Uncaught error.", exc_info=error)
    threading.excepthook = lambda own: logging.critical("Uncaught error in a thread.", exc_info=own.exc_value)


def in_json() -> bool:
    return any(getattr(handler.formatter, "as_json", False) for handler in logging.root.handlers)


def say(text: str) -> None:
    """Tell of progress: as it is to a person, and as one more line to whoever collects JSON."""
    (logging.getLogger(__name__).info if in_json() else err.print)(text)
