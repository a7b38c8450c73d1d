"""Connecting to Kafka, and why it failed. Every use of kafka-python's inner classes is in this module.

Left alone, kafka-python tries a wrong password until its time is up, reports only the timeout, and leaves a thread.
"""

from typing import Any

from kafka import KafkaAdminClient, KafkaProducer
from kafka.errors import (
    IllegalSaslStateError,
    KafkaError,
    KafkaTimeoutError,
    SaslAuthenticationFailedError,
    UnsupportedSaslMechanismError,
)
from kafka.net.compat import KafkaNetClient
from kafka.net.manager import KafkaConnectionManager
from kafka.net.selector import NetworkSelector
from kafka.protocol.api_key import ApiKey

from eddyrec.config import Settings
from eddyrec.errors import UnavailableError

_BOOTSTRAP_MS = 5000
_METADATA_WITH_IDS = 10  # a version of that request


def _refusal(error: Exception) -> str | None:
    """What is wrong, if trying again cannot help."""
    if isinstance(error, SaslAuthenticationFailedError):
        return "it refused the user name or password in kafka_security"
    if isinstance(error, UnsupportedSaslMechanismError | IllegalSaslStateError):
        return "it does not offer the SASL mechanism in kafka_security"
    if "CERTIFICATE_VERIFY_FAILED" in str(error):
        return "its certificate is not trusted. Check kafka_security.ca_file and the host name"
    if "ALERT" in str(error) and ("CERTIFICATE" in str(error) or "UNKNOWN_CA" in str(error)):
        return "it wants a client certificate that it trusts, in kafka_security.cert_file"
    return None


class _Connections(KafkaConnectionManager):
    fault: Exception | None = None  # what ended the latest attempt to connect at the start

    def get_connection(self, *arguments: Any, **options: Any) -> Any:
        if self.bootstrapped:
            return super().get_connection(*arguments, **options)
        if self.fault and _refusal(self.fault):
            raise self.fault
        connection = super().get_connection(*arguments, **options)
        connection.close_future.add_errback(lambda error: setattr(self, "fault", error))
        return connection

    async def _build_transport(self, *arguments: Any, **options: Any) -> Any:
        """A broker refuses and hangs up at once. kafka-python drops what it reads together with the hanging up."""
        transport = await super()._build_transport(*arguments, **options)
        receive = transport._sock_recv

        def data_first() -> tuple[bytes, Exception | None]:
            data, error = receive()
            return data, None if data else error  # the next read meets the end again

        if not self.bootstrapped:
            transport._sock_recv = data_first
        return transport


def client_options(settings: Settings) -> dict[str, Any]:
    """What every client of kafka-python is made with. Its default leaves a broker that is back untried for 30 s."""
    return settings.kafka_options() | {"reconnect_backoff_max_ms": 1000}


def known_brokers(admin: KafkaAdminClient) -> int:
    """How many were up when it last heard. This sends nothing."""
    return len(admin._manager.cluster.brokers())


def has_topic_ids(admin: KafkaAdminClient) -> bool:
    """They came with Kafka 2.8. The public `api_versions` fails on a broker that is newer than kafka-python."""
    return bool(admin._manager.broker_version_data.api_versions[ApiKey.Metadata][1] >= _METADATA_WITH_IDS)


def close_producer(producer: KafkaProducer, timeout_s: float) -> None:
    """Give up what is still pending. With that, `close` alone raises, and leaves a thread that goes on sending."""
    producer._sender.force_close()
    producer.close(timeout_s)


def open_admin(settings: Settings, timeout_s: float) -> KafkaAdminClient:
    """An admin client that has logged in. Open one before any other client: theirs do not say why they failed."""
    made: list[tuple[NetworkSelector, _Connections]] = []

    def make(**options: Any) -> KafkaNetClient:
        made.append((selector := NetworkSelector(**options), _Connections(selector, **options)))
        return KafkaNetClient(*made[0], **options)

    options = client_options(settings) | {"bootstrap_timeout_ms": _BOOTSTRAP_MS, "request_timeout_ms": 1000 * timeout_s}
    try:
        return KafkaAdminClient(**options, kafka_client=make)
    except (KafkaError, OSError, ValueError) as error:
        fault: Exception = error
        for selector, connections in made:
            if isinstance(error, KafkaTimeoutError):
                fault = connections.fault or error
            connections.close()
            selector.close()
    if reason := _refusal(fault):
        raise UnavailableError(f"Cannot use Kafka at {settings.kafka}: {reason}. ({fault})")
    raise UnavailableError(
        f"Cannot reach Kafka at {settings.kafka} over {options['security_protocol']}: {fault}. If it is running, "
        "check that kafka_security has the TLS, client certificate and login that it asks for."
    )
