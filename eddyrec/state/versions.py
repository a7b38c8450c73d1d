"""The versions of trained models: a ledger for each model, and the safetensors files of those that may yet serve."""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Literal

import msgspec
import safetensors.numpy

from eddyrec.errors import FencedError, InputError, StateError
from eddyrec.state.connection import Redis
from eddyrec.state.formats import VERSIONS, check_version
from eddyrec.state.keys import STAMP_FIELD, Keys

if TYPE_CHECKING:
    from eddyrec.models.fitted.trained import Arrays

KEPT_FILES = 3
_KEPT_RECORDS = 20

State = Literal[
    "training",
    "serving",
    "promoted",
    "rejected",
    "failed",
    "skipped",
    "interrupted",
    "rolled back",
    "damaged",
    "retired",
]


class Version(msgspec.Struct):
    """One attempt to fit a model. The latest that is still "promoted" serves, and the earlier ones stand behind it."""

    number: int
    state: State
    events: int  # how many the system had learned
    ts: float = 0.0  # when it was started; 0 in process
    cutoff: int = 0  # the time of the last event that it may have trained on
    score: float | None = None  # on validation
    rival_score: float | None = None  # that of the version then serving, or of the baseline
    reviewed: bool = False  # against its predecessor, on events that came after it
    seconds: float = 0.0
    device: str = ""
    size: int = 0
    digest: str = ""
    note: str = ""


class Ledger(msgspec.Struct):
    versions: list[Version] = []
    format: int = VERSIONS["trained"]

    @property
    def promoted(self) -> list[Version]:
        """The serving version first, then those to fall back on."""
        return [version for version in reversed(self.versions) if version.state == "promoted"]

    def record(self, version: Version) -> None:
        """Add `version`, or replace the record with its number."""
        versions = {own.number: own for own in [*self.versions, version]}
        self.versions = sorted(versions.values(), key=lambda own: own.number)
        for old in self.promoted[KEPT_FILES:]:
            old.state = "retired"
        old_promoted = [own for own in self.versions[:-_KEPT_RECORDS] if own.state == "promoted"]
        self.versions = old_promoted + self.versions[-_KEPT_RECORDS:]

    def mark(self, number: int, **changes: Any) -> None:
        self.versions = [
            msgspec.structs.replace(own, **changes) if own.number == number else own for own in self.versions
        ]


def encode_file(arrays: "Arrays") -> bytes:
    return safetensors.numpy.save(arrays, {"format": str(VERSIONS["trained"])})


def digest_of(file: bytes) -> str:
    return hashlib.sha256(file).hexdigest()[:32]


def _decode(stored: bytes | None) -> Ledger:
    ledger = msgspec.json.decode(stored, type=Ledger) if stored else Ledger()
    check_version("trained", ledger.format)
    return ledger


class Versions(ABC):
    @abstractmethod
    def ledger(self, model: str) -> Ledger: ...

    @abstractmethod
    def change(self, model: str, edit: Callable[[Ledger], None], file: bytes | None = None) -> None:
        """Edit a ledger, add `file`, and drop the files that can serve no more, all at once. `edit` may run again."""

    @abstractmethod
    def _file(self, digest: str) -> bytes | None: ...

    @abstractmethod
    def _models(self) -> list[str]: ...

    def all(self) -> dict[str, list[Version]]:
        """Each model's versions, with the state of the one in use given as "serving"."""
        ledgers = {model: self.ledger(model) for model in sorted(self._models())}
        for ledger in ledgers.values():
            for version in ledger.promoted[:1]:
                version.state = "serving"
        return {model: ledger.versions for model, ledger in ledgers.items()}

    def arrays(self, version: Version) -> "Arrays | None":
        """None if the file is missing, or is not what was written."""
        file = self._file(version.digest)
        return safetensors.numpy.load(file) if file and digest_of(file) == version.digest else None

    def roll_back(self, model: str) -> tuple[Version, Version | None]:
        """Withdraw the serving version. Returns it, and the one that serves now."""
        if model not in self._models() or not (promoted := self.ledger(model).promoted):
            known = ", ".join(sorted(self._models())) or "none"
            raise InputError(f"No version of {model!r} is serving. Models that have been trained: {known}.")
        self.change(model, lambda ledger: ledger.mark(promoted[0].number, state="rolled back", note="On request."))
        return promoted[0], next(iter(self.ledger(model).promoted), None)

    @staticmethod
    def _edit(stored: bytes | None, edit: Callable[[Ledger], None], file: bytes | None) -> tuple[bytes, set[str], bool]:
        """The edited ledger, the digests of the files that it no longer needs, and whether it needs `file`."""
        ledger = _decode(stored)
        before = {version.digest for version in ledger.promoted}
        edit(ledger)
        after = {version.digest for version in ledger.promoted}
        return msgspec.json.encode(ledger), before - after, file is not None and digest_of(file) in after


class MemoryVersions(Versions):
    """The store behind `Recommender`."""

    def __init__(self) -> None:
        self.ledgers: dict[str, bytes] = {}
        self.files: dict[str, bytes] = {}

    def ledger(self, model: str) -> Ledger:
        return _decode(self.ledgers.get(model))

    def change(self, model: str, edit: Callable[[Ledger], None], file: bytes | None = None) -> None:
        self.ledgers[model], unused, needed = self._edit(self.ledgers.get(model), edit, file)
        self.files = {digest: own for digest, own in self.files.items() if digest not in unused}
        if file and needed:
            self.files[digest_of(file)] = file

    def _file(self, digest: str) -> bytes | None:
        return self.files.get(digest)

    def _models(self) -> list[str]:
        return list(self.ledgers)


class RedisVersions(Versions):
    """With `token`, changes go through only while the trainers' lease holds it."""

    def __init__(self, client: Redis, keys: Keys, token: bytes | None = None) -> None:
        self._client, self._token = client, token
        self._ledgers, self._files, self._lease = map(keys.trained, ("ledgers", "files", "lease"))

    def stamp(self) -> bytes:
        """Changes whenever another version is to serve."""
        return bytes(self._client.hget(self._ledgers, STAMP_FIELD) or b"")

    def ledger(self, model: str) -> Ledger:
        try:
            return _decode(self._client.hget(self._ledgers, model))
        except msgspec.DecodeError as error:
            raise StateError(f"The list of versions of {model} is damaged: {error}") from error

    def change(self, model: str, edit: Callable[[Ledger], None], file: bytes | None = None) -> None:
        def attempt(transaction: Redis) -> None:
            if self._token and transaction.get(self._lease) != self._token:
                raise FencedError("Another trainer has taken over, or the state was restored.")
            ledger, unused, needed = self._edit(transaction.hget(self._ledgers, model), edit, file)
            transaction.multi()
            transaction.hset(self._ledgers, model, ledger)
            if unused:
                transaction.hdel(self._files, *unused)
            if file and needed:
                transaction.hset(self._files, digest_of(file), file)
            if unused or needed:
                transaction.hset(self._ledgers, STAMP_FIELD, digest_of(ledger))

        self._client.transaction(attempt, self._ledgers, self._lease)

    def _file(self, digest: str) -> bytes | None:
        file: bytes | None = self._client.hget(self._files, digest)
        return file

    def _models(self) -> list[str]:
        return [name for name in map(bytes.decode, self._client.hkeys(self._ledgers)) if name != STAMP_FIELD]
