"""TLS and SASL for Kafka: the setting, and the options that it stands for in the client libraries."""

import logging
import ssl
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import BaseModel, Field, FieldSerializationInfo, SecretStr, field_serializer, model_validator

from eddyrec.errors import InputError

WITH_SECRETS = {"secrets": True}  # as the `context` of a dump, which otherwise has stars for passwords

# At the debug level these print every request, and so the login.
_WIRE_LOGGERS = ("kafka.net.connection", "kafka.protocol.parser", "aiokafka.conn")


class _Password(str):
    """kafka-python logs the options that it was given."""

    def __repr__(self) -> str:
        return "'***'"


def _above_debug(record: logging.LogRecord) -> bool:
    return record.levelno > logging.DEBUG


class KafkaSecurity(BaseModel, frozen=True, extra="forbid", hide_input_in_errors=True):
    """How every connection to Kafka is encrypted and logs in."""

    tls: bool | None = Field(default=None, description="Use TLS. Unset means yes if there is a login or a file below.")
    ca_file: Path | None = Field(default=None, description="PEM file of the authorities to trust, if not the system's.")
    cert_file: Path | None = Field(default=None, description="PEM file of the client's certificate.")
    key_file: Path | None = Field(default=None, description="PEM file of its key, if that is not in `cert_file`.")
    key_password: SecretStr | None = Field(default=None, description="Password of that key.")
    verify: bool = Field(default=True, description="Check the brokers' certificates and host names.")
    mechanism: Literal["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"] = Field(
        default="PLAIN", description="SASL mechanism: PLAIN, SCRAM-SHA-256 or SCRAM-SHA-512."
    )
    username: str | None = Field(default=None, description="SASL user. Unset means no login.")
    password: SecretStr | None = Field(default=None, description="SASL password.")

    @model_validator(mode="after")
    def _complete(self) -> Self:
        if bool(self.username) != bool(self.password):
            raise ValueError("username and password go together")
        if self.mechanism != "PLAIN" and not self.username:
            raise ValueError(f"{self.mechanism} needs a username and a password")
        if (self.key_file or self.key_password) and not self.cert_file:
            raise ValueError("key_file and key_password need cert_file")
        if self.tls is False and (self.ca_file or self.cert_file):
            raise ValueError("ca_file and cert_file need TLS, but tls is false")
        return self

    @field_serializer("password", "key_password", when_used="json-unless-none")
    def _dump_secret(self, secret: SecretStr, info: FieldSerializationInfo) -> str:
        return secret.get_secret_value() if info.context == WITH_SECRETS else str(secret)

    @property
    def encrypted(self) -> bool:
        """A password travels in the clear only on request."""
        return (
            bool(self.username or self.ca_file or self.cert_file or not self.verify) if self.tls is None else self.tls
        )

    def options(self) -> dict[str, Any]:
        """Keyword arguments for any client of kafka-python or aiokafka, which name them alike."""
        protocol = "SSL" if self.encrypted else "PLAINTEXT"
        options = {"security_protocol": protocol, "ssl_context": self._context() if self.encrypted else None}
        if not self.password:
            return options
        for name in _WIRE_LOGGERS:
            logging.getLogger(name).addFilter(_above_debug)
        return options | {
            "security_protocol": f"SASL_{protocol}",
            "sasl_mechanism": self.mechanism,
            "sasl_plain_username": self.username,
            "sasl_plain_password": _Password(self.password.get_secret_value()),
        }

    def _context(self) -> ssl.SSLContext:
        try:
            context = ssl.create_default_context(cafile=self.ca_file)
        except OSError as error:
            raise InputError(f"Cannot read certificates from kafka_security.ca_file, {self.ca_file}: {error}") from None
        if not self.verify:
            context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        if self.cert_file:
            # Without any password, OpenSSL would ask for one on the terminal.
            password = self.key_password.get_secret_value() if self.key_password else ""
            try:
                context.load_cert_chain(self.cert_file, self.key_file, password)
            except OSError as error:
                raise InputError(
                    f"Cannot load the client certificate {self.cert_file}: {error}. Check cert_file, key_file and "
                    "key_password in kafka_security."
                ) from None
        return context
