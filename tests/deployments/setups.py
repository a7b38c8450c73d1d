"""Servers as a company runs them, on loopback: several nodes, TLS, logins, and only the documented rights."""

import os
import re
import socket
import subprocess
from contextlib import ExitStack, closing, suppress
from itertools import chain, combinations
from pathlib import Path
from urllib.parse import quote, urlencode

import redis
import trustme
from cryptography.hazmat.primitives import serialization
from kafka import KafkaAdminClient
from kafka.admin import ACL, ACLOperation, ACLPermissionType, ACLResourcePatternType, ResourcePattern, ResourceType
from redis.crc import key_slot

from eddyrec.local import tools
from eddyrec.local.servers import java_for_kafka, server_child
from tests.support import eventually

HOST = "127.0.0.1"
USER, PASSWORD = "eddyrec", "s3cret/p@ss#word"
MANUAL = (Path(__file__).parents[2] / "docs/servers.md").read_text("utf-8")
SLOTS = 16384

_taken = set()


def free_ports(count):
    """From below the range that the system hands out, where no outgoing connection can take one meanwhile."""
    ports = []
    with ExitStack() as held:
        for port in range(20_000 + os.getpid() % 100 * 100, 32_000):
            with suppress(OSError):
                if port not in _taken:
                    held.enter_context(socket.create_server((HOST, port)))
                    ports.append(port)
            if len(ports) == count:
                break
    _taken.update(ports)
    return ports


class Certificates:
    """An authority, what it issues to the servers and to a client, and a stranger whom nobody trusts."""

    def __init__(self, folder):
        self.ca, self.stranger, self.server, self.client, self.locked_key = (
            str(folder / f"{name}.pem") for name in ("ca", "stranger", "server", "client", "locked")
        )
        authority = trustme.CA()
        authority.cert_pem.write_to_path(self.ca)
        trustme.CA().cert_pem.write_to_path(self.stranger)
        for file, name in ((self.server, HOST), (self.client, "client.example")):
            issued = authority.issue_cert(name)
            key = serialization.load_pem_private_key(issued.private_key_pem.bytes(), None)
            Path(file).write_bytes(_pkcs8(key, serialization.NoEncryption()) + issued.cert_chain_pems[0].bytes())
        Path(self.locked_key).write_bytes(_pkcs8(key, serialization.BestAvailableEncryption(PASSWORD.encode())))


def _pkcs8(key, encryption):
    return key.private_bytes(serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, encryption)


class RedisNodes:
    """One server, or a cluster of three primaries and a replica of the first. All want TLS and a login."""

    def __init__(self, folder, supervisor, certificates, prefix, cluster=True):
        self._supervisor, self._certificates = supervisor, certificates
        self.ports, self.children = free_ports(4 if cluster else 1), []
        self._buses = free_ports(len(self.ports))
        rights = re.search(r"ACL SETUSER eddyrec on >\S+ (.*?)\n```", MANUAL, re.DOTALL)[1]
        rights = " ".join(rights.split()).replace("eddyrec:", f"{prefix}:")
        for port, bus in zip(self.ports, self._buses, strict=True):
            (home := folder / f"redis{port}").mkdir()
            (home / "redis.conf").write_text(
                f"bind {HOST}\nport 0\ntls-port {port}\nsave ''\nappendonly yes\n"
                f"tls-cert-file {certificates.server}\ntls-key-file {certificates.server}\n"
                f"tls-ca-cert-file {certificates.ca}\ntls-cluster yes\ntls-replication yes\n"
                f"cluster-enabled {'yes' if cluster else 'no'}\ncluster-port {bus}\ncluster-node-timeout 3000\n"
                f"repl-diskless-sync-delay 0\nmasterauth root\n"
                f'user default on >root ~* &* +@all\nuser {USER} on ">{PASSWORD}" {rights}\n'
            )
            child = server_child(f"Redis {port}", [tools.program("redis-server"), "redis.conf"], home)
            child.grace_s = 0
            self.children.append(supervisor.start(child))
        self.nodes = [redis.Redis.from_url(self.url("default", "root", [port]), protocol=2) for port in self.ports]
        supervisor.wait_until(self._answer, "Redis", 30)
        if cluster:
            self._form()

    def url(self, user=USER, password=PASSWORD, ports=None, host=HOST, **changes):
        options = {"ssl_ca_certs": self._certificates.ca, "ssl_certfile": self._certificates.client} | changes
        hosts = ",".join(f"{host}:{port}" for port in ports or self.ports)
        query = urlencode({name: value for name, value in options.items() if value})
        return f"rediss://{user}:{quote(password, safe='')}@{hosts}?{query}"

    def cluster(self, number, *arguments):
        return self.nodes[number].execute_command("CLUSTER", *arguments)

    def _answer(self):
        with suppress(redis.ConnectionError):
            return all(node.ping() for node in self.nodes)

    def _form(self):
        self.ids = [self.cluster(number, "MYID") for number in range(4)]
        for number in range(3):
            self.cluster(number, "ADDSLOTS", *range(number * SLOTS // 3, (number + 1) * SLOTS // 3))
        for number in range(4):
            self.cluster(number, "SET-CONFIG-EPOCH", number + 1)
        for number, other in combinations(range(4), 2):
            self.cluster(number, "MEET", HOST, self.ports[other], self._buses[other])
        eventually(lambda: self.ids[0] in self.cluster(3, "NODES"))
        self.cluster(3, "REPLICATE", self.ids[0])

    def wait(self):
        eventually(lambda: all(b"cluster_state:ok" in self.cluster(number, "INFO") for number in range(4)))
        eventually(lambda: self.nodes[3].info("replication")["master_link_status"] == "up")
        eventually(lambda: all(b"slave " + self.ids[0] in self.cluster(number, "NODES") for number in range(4)))

    def start_moving(self, key):
        """Begin to move the slot of `key`, and return what carries some of its keys over, and what ends the move."""
        slot = key_slot(key.encode())
        port = next(own[2][1] for own in self.cluster(1, "SLOTS") if own[0] <= slot <= own[1])
        source = self.ports.index(port)
        target = 2 if source == 1 else 1
        self.cluster(target, "SETSLOT", slot, "IMPORTING", self.ids[source])
        self.cluster(source, "SETSLOT", slot, "MIGRATING", self.ids[target])

        def carry(count):
            if keys := self.cluster(source, "GETKEYSINSLOT", slot, count):
                self.nodes[source].migrate(HOST, self.ports[target], keys, 0, 5000, auth="root")

        def finish():
            carry(1000)
            for number in (target, source):
                self.cluster(number, "SETSLOT", slot, "NODE", self.ids[target])

        return carry, finish

    def denied(self):
        """The commands and keys that the ACL has refused, on the nodes that still run."""
        running = [node for node, own in zip(self.nodes, self.children, strict=True) if own.process.poll() is None]
        found = {entry["object"] for node in running for entry in node.acl_log() if entry["reason"] != "auth"}
        return found - {"client|setinfo"}  # redis-py offers its version, and does not mind


_BROKER = """\
process.roles={roles}
node.id={node}
controller.quorum.voters=1@{host}:{controller}
controller.listener.names=CONTROLLER
listeners={listeners}
listener.security.protocol.map=CONTROLLER:PLAINTEXT,INNER:PLAINTEXT,LOGIN:SASL_SSL,TLS:SSL,CLEAR:SASL_PLAINTEXT
inter.broker.listener.name=INNER
log.dirs=data
ssl.keystore.type=PEM
ssl.keystore.location={certificates.server}
ssl.truststore.type=PEM
ssl.truststore.location={certificates.ca}
listener.name.login.ssl.client.auth=required
listener.name.tls.ssl.client.auth=required
ssl.principal.mapping.rules=RULE:^.*$/{user}/
sasl.enabled.mechanisms=PLAIN,SCRAM-SHA-256,SCRAM-SHA-512
listener.name.clear.sasl.enabled.mechanisms=SCRAM-SHA-256
listener.name.clear.scram-sha-256.sasl.jaas.config={scram}
listener.name.login.scram-sha-256.sasl.jaas.config={scram}
listener.name.login.scram-sha-512.sasl.jaas.config={scram}
listener.name.login.plain.sasl.jaas.config=\
org.apache.kafka.common.security.plain.PlainLoginModule required user_{user}="{password}";
authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer
super.users=User:ANONYMOUS
auto.create.topics.enable=false
unclean.leader.election.enable=true
group.initial.rebalance.delay.ms=0
offsets.topic.num.partitions=3
broker.heartbeat.interval.ms=500
broker.session.timeout.ms=4000
num.network.threads=1
num.io.threads=2
log.cleaner.dedupe.buffer.size=16777216
"""


class Brokers:
    """Three, with Kafka's default replication. The first is also the controller, so either of the others may die."""

    def __init__(self, folder, supervisor, certificates):
        self._supervisor, self.children = supervisor, {}
        (controller,), java = free_ports(1), java_for_kafka()
        self._ports = {name: free_ports(3) for name in ("INNER", "LOGIN", "TLS", "CLEAR")}
        for node in (1, 2, 3):
            (home := folder / f"kafka{node}").mkdir()
            listeners = [f"{name}://{HOST}:{ports[node - 1]}" for name, ports in self._ports.items()]
            (home / "server.properties").write_text(
                _BROKER.format(
                    roles="broker,controller" if node == 1 else "broker",
                    listeners=",".join(listeners + [f"CONTROLLER://{HOST}:{controller}"] * (node == 1)),
                    scram="org.apache.kafka.common.security.scram.ScramLoginModule required;",
                    **{"node": node, "host": HOST, "controller": controller, "certificates": certificates},
                    **{"user": USER, "password": PASSWORD},
                )
            )
            cluster_id = "eddyrecTestClusterIdAA"
            if node == 1:
                command = [*java, "kafka.tools.StorageTool", "format", "-t", cluster_id, "-c", "server.properties"]
                command += [f"--add-scram=SCRAM-SHA-{bits}=[name={USER},password={PASSWORD}]" for bits in (256, 512)]
                subprocess.run(command, cwd=home, check=True)
            else:  # this is all that formatting does for a broker, and saves starting Java
                (home / "data").mkdir()
                (home / "data/meta.properties").write_text(f"version=1\ncluster.id={cluster_id}\nnode.id={node}\n")
            child = server_child(f"Kafka {node}", [*java, "kafka.Kafka", "server.properties"], home)
            child.grace_s = 0
            self.children[node] = supervisor.start(child)

    def address(self, listener):
        return ",".join(f"{HOST}:{port}" for port in self._ports[listener])

    def root(self):
        return closing(KafkaAdminClient(bootstrap_servers=f"{HOST}:{self._ports['INNER'][0]}"))

    def wait(self):
        self._supervisor.wait_until(self._listen, "Kafka", 120)

    def _listen(self):
        with suppress(OSError):
            for port in chain(*self._ports.values()):
                socket.create_connection((HOST, port), timeout=1).close()
            return True

    def allow(self, *prefixes):
        """Grant what the manual's table lists."""
        rows = re.findall(r"^\| (Topic|Group)s that start with `eddyrec(.)` \| (.*) \|$", MANUAL, re.MULTILINE)
        rules = [
            ACL(
                f"User:{USER}",
                "*",
                ACLOperation[re.sub(r"\B([A-Z])", r"_\1", operation).upper()],
                ACLPermissionType.ALLOW,
                ResourcePattern(ResourceType[kind.upper()], prefix + separator, ACLResourcePatternType.PREFIXED),
            )
            for prefix in prefixes
            for kind, separator, operations in rows
            for operation in operations.split(", ")
        ]
        with self.root() as root:
            assert not root.create_acls(rules)["failed"]
