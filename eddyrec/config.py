"""Every setting, with its default, range and meaning."""

import json
import tomllib
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, Field, ValidationError, field_validator, model_validator
from pydantic_settings import BaseSettings, EnvSettingsSource, NoDecode, SettingsConfigDict, SettingsError

from eddyrec.errors import InputError
from eddyrec.security import KafkaSecurity

DEFAULT_DIR = Path(".eddyrec")
DEFAULT_FILE = Path("eddyrec.toml")
ENDPOINTS_FILE = "endpoints.json"
MAX_K = 1000
DAY_S = 86_400

TopicName = Annotated[str, Field(pattern=r"^[A-Za-z0-9._-]{1,200}$")]
TYPE_WEIGHTS = {"like": 2.0, "cart": 2.0, "purchase": 3.0, "dislike": -1.0}


def _split_commas(value: Any) -> Any:
    if isinstance(value, str):
        return json.loads(value) if value.startswith("[") else value.replace(",", " ").split()
    return value


class ModelConfig(BaseModel, frozen=True, extra="forbid", allow_inf_nan=False):
    """What is learned. The same in process and in a running system."""

    models: Annotated[tuple[str, ...], NoDecode] = Field(
        default=("default",),
        min_length=1,
        description="The models that offer candidates and features, by name; `default` stands for the usual ones.",
    )
    window_days: int = Field(
        default=7, ge=1, le=366, description="Length of a time window. Fixed once events have been stored."
    )
    type_weights: dict[str, Annotated[float, Field(ge=-100, le=100)]] = Field(
        default=TYPE_WEIGHTS,
        description="Weight of each event type, laid over the defaults. Other types weigh 1; below 0 is a dislike.",
    )
    repeat_hours: dict[str, Annotated[float, Field(ge=0, le=1e6)]] = Field(
        default={},
        description="For each event type, the hours after which its item may be recommended again. Others never are.",
    )
    rating_scale: tuple[float, float] | None = Field(
        default=None, description="Lowest and highest rating. Unset means that it is learned from the ratings."
    )
    debut_hours: float = Field(
        default=24, ge=0, description="How long a new item with no events is promised a place in lists. 0 turns it off."
    )
    split: Literal["both", "items", "users"] = Field(default="both", description="What to split: both, items or users.")
    split_criterion: Literal["t_mean", "t_prop", "t_chi", "t_ig"] = Field(
        default="t_mean", description="The test for a split: t_mean, t_prop, t_chi or t_ig."
    )
    split_rule: Literal["guarded", "paper"] = Field(
        default="guarded", description="guarded allows for repeated testing; paper does not, and splits on noise."
    )
    svd_update: Literal["brand", "zhou"] = Field(
        default="brand", description="How incremental_svd absorbs new ratings: brand or zhou."
    )
    clusters: int = Field(default=4, ge=1, le=64, description="Clusters of users, and of items, in the cluster models.")
    symbolic_variant: Literal["a", "b"] | None = Field(
        default=None, description="The dissimilarity of modal profiles, a or b. Unset means b for smcf, and else a."
    )
    network: Literal["transformer", "lstm", "gru", "lstm_attention", "gru_attention", "bilstm"] = Field(
        default="transformer",
        description="The sequence model's network: transformer, lstm, gru, lstm_attention, gru_attention or bilstm.",
    )
    train_events: int = Field(
        default=10_000,
        ge=500,
        description="Retrain after this many new events, or a tenth of all if that is more, up to 50 times as many.",
    )
    train_passes: int = Field(
        default=30, ge=1, le=1000, description="Rows of history that a retraining reads for each new event."
    )
    device: Literal["auto", "cpu", "cuda"] = Field(
        default="auto", description="Where networks train: cpu, cuda, or auto for CUDA if there is a GPU."
    )
    seed: int = Field(default=0, ge=0, lt=2**31, description="Seed of every random choice.")

    _split_models = field_validator("models", mode="before")(_split_commas)

    @field_validator("type_weights")
    @classmethod
    def _over_defaults(cls, weights: dict[str, float]) -> dict[str, float]:
        return TYPE_WEIGHTS | {name.lower(): weight for name, weight in weights.items()}

    @field_validator("repeat_hours")
    @classmethod
    def _in_lower_case(cls, hours: dict[str, float]) -> dict[str, float]:
        return {name.lower(): own for name, own in hours.items()}

    @model_validator(mode="after")
    def _scale_rises(self) -> Self:
        if self.rating_scale and self.rating_scale[0] >= self.rating_scale[1]:
            raise ValueError("rating_scale must be [lowest, highest]")
        return self


class FieldNames(BaseModel, frozen=True, extra="forbid"):
    """What your producers call each field of an event."""

    user: str = "user"
    item: str = "item"
    type: str = "type"
    rating: str = "rating"
    ts: str = "ts"
    id: str = "id"
    session: str = "session"
    count: str = "count"
    list: str = "list"
    context: str = "context"

    @model_validator(mode="after")
    def _distinct(self) -> Self:
        names = list(self.model_dump().values())
        if len(set(names)) < len(names):
            raise ValueError("two fields have the same name")
        return self


Keys = Annotated[tuple[Annotated[str, Field(pattern=r"^[!-~]{16,500}$")], ...], NoDecode]


class HttpSettings(BaseModel, frozen=True, extra="forbid"):
    """`eddyrec serve`. A key is 16 or more ASCII characters, with no comma or space."""

    host: str = Field(default="127.0.0.1", description="The address to listen on. Any but loopback needs a key.")
    port: int = Field(default=8420, ge=1, le=65535, description="The port. `eddyrec up` takes another if it is in use.")
    read_keys: Keys = Field(default=(), repr=False, description="Keys that may read lists, items and metrics.")
    write_keys: Keys = Field(default=(), repr=False, description="Keys that may send events, items, users and logins.")
    admin_keys: Keys = Field(default=(), repr=False, description="Keys that may do all, also export and erase users.")

    _split_keys = field_validator("read_keys", "write_keys", "admin_keys", mode="before")(_split_commas)

    @property
    def url(self) -> str:
        """Where this machine reaches the server."""
        host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(self.host, self.host)
        return f"http://{f'[{host}]' if ':' in host else host}:{self.port}"


class Settings(BaseSettings):
    """Where the servers are, and how the pipeline runs."""

    model_config = SettingsConfigDict(
        env_prefix="EDDYREC_", env_nested_delimiter="__", frozen=True, extra="forbid", hide_input_in_errors=True
    )

    kafka: str = Field(default="", description="Bootstrap servers, as host:port with commas between.")
    kafka_security: KafkaSecurity = Field(default=KafkaSecurity(), description="TLS and SASL for Kafka; see below.")
    redis: str = Field(default="", repr=False, description="Redis URL, such as redis://localhost:6379/0.")
    prefix: TopicName = Field(default="eddyrec", description="Start of every topic, consumer group and Redis key.")
    topics: Annotated[tuple[TopicName, ...], NoDecode] = Field(
        default=(), description="Topics to read events from, besides `<prefix>.events`."
    )
    fields: FieldNames = Field(default=FieldNames(), description="Your names for the fields of an event.")
    shards: int = Field(
        default=8, ge=1, le=256, description="User shards: the most profile or rank workers. Fixed by the first start."
    )
    list_size: int = Field(default=20, ge=1, le=MAX_K, description="Items in a stored list.")
    refresh_s: float = Field(
        default=600, gt=0, description="Stored lists are recomputed this often, if anything has been learned since."
    )
    train_every_s: float = Field(
        default=3600, gt=0, description="Retrain this often, if events have come, even if fewer than `train_events`."
    )
    train_budget_s: float = Field(default=120, gt=0, description="The most time that fitting one model may take.")
    user_idle_days: float = Field(
        default=365, gt=0, le=36_500, description="A user is dropped when nothing has arrived for them for this long."
    )
    item_idle_days: float = Field(
        default=365,
        gt=0,
        le=36_500,
        description="The same for an item that is not in the catalogue, or was deleted or expired as long ago.",
    )
    resume_after_loss: bool = Field(
        default=False, description="Go on, instead of stopping, when Kafka no longer has events that were never read."
    )
    stall_s: float = Field(
        default=30, ge=2, description="Health fails once a stage with work, or a worker's loop, stands still this long."
    )
    log_format: Literal["auto", "json", "plain"] = Field(
        default="auto", description="json, plain, or auto for plain at a terminal and else json."
    )
    log_level: Literal["debug", "info", "warning", "error"] = Field(
        default="warning", description="The least that is logged: debug, info, warning or error."
    )
    http: HttpSettings = HttpSettings()
    model: ModelConfig = ModelConfig()

    _split_topics = field_validator("topics", mode="before")(_split_commas)

    @field_validator("redis")
    @classmethod
    def _is_url(cls, url: str) -> str:
        if url and not url.startswith(("redis://", "rediss://", "unix://")):
            raise ValueError("must be a URL such as redis://localhost:6379/0")
        return url

    def kafka_options(self) -> dict[str, Any]:
        """What every client of kafka-python or aiokafka is made with."""
        return {"bootstrap_servers": self.kafka, **self.kafka_security.options()}

    def on_local(self, kafka: str, redis: str) -> Self:
        """These settings with the servers of `eddyrec up`, which take no login."""
        return self.model_copy(update={"kafka": kafka, "kafka_security": KafkaSecurity(), "redis": redis})


def _overlay(base: dict[str, Any], top: dict[str, Any]) -> dict[str, Any]:
    both = {key for key, value in top.items() if isinstance(value, dict) and isinstance(base.get(key), dict)}
    return base | top | {key: _overlay(base[key], top[key]) for key in both}


def read_settings(file: Path | None = None, base: dict[str, Any] | None = None) -> Settings:
    """Lay the environment over `file` (by default `eddyrec.toml`, if there is one), and that over `base`."""
    if file is None and DEFAULT_FILE.exists():
        file = DEFAULT_FILE
    try:
        written = tomllib.loads(file.read_text(encoding="utf-8-sig")) if file else {}
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot read the settings in {file}: {error}") from error
    try:
        return Settings(**_overlay(_overlay(base or {}, written), EnvSettingsSource(Settings)()))
    except SettingsError as error:
        raise InputError(f"Bad setting in the environment: {error}") from error
    except ValidationError as error:
        raise _bad_setting(error) from None


def model_config(config: ModelConfig | None, changes: dict[str, Any]) -> ModelConfig:
    """`config`, or the defaults, with `changes` laid over it."""
    try:
        return ModelConfig(**(dict(config) if config else {}) | changes)
    except ValidationError as error:
        raise _bad_setting(error) from None


def _bad_setting(error: ValidationError) -> InputError:
    faults = "; ".join(f"{'.'.join(map(str, fault['loc']))}: {fault['msg']}" for fault in error.errors())
    return InputError(f"Bad setting. {faults}")


def find_system(folder: Path | None = None, file: Path | None = None) -> Settings:
    """The settings of a running system: `folder`'s if given, else configured servers, else the default folder's."""
    if folder is None and (settings := read_settings(file)).kafka and settings.redis:
        return settings
    endpoints = (folder or DEFAULT_DIR) / ENDPOINTS_FILE
    if folder is None and (settings.kafka or settings.redis):
        raise InputError("Only one server is set. Set both EDDYREC_KAFKA and EDDYREC_REDIS, or both in the TOML file.")
    if not endpoints.exists():
        raise InputError(
            f"No running system found: {endpoints} does not exist. Start one with `eddyrec up`, give its folder "
            "with --dir, or set EDDYREC_KAFKA and EDDYREC_REDIS."
        )
    found = json.loads(endpoints.read_text(encoding="utf-8"))
    return read_settings(file, found["settings"]).on_local(found["kafka"], found["redis"])
