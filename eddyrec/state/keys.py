"""The name of every Redis key. Keys that one commit writes share a hash tag."""

from dataclasses import dataclass
from functools import cache

from redis.crc import REDIS_CLUSTER_HASH_SLOTS, key_slot

STAMP_FIELD = "stamp"  # among the model's pages, and among the ledgers: changes whenever they do


@cache
def _tags() -> dict[int, int]:
    """For each slot of a cluster, the lowest number that lies in it. Not every key can be another's hash tag."""
    tags: dict[int, int] = {}
    number = 0
    while len(tags) < REDIS_CLUSTER_HASH_SLOTS:
        tags.setdefault(key_slot(b"%d" % number), number)
        number += 1
    return tags


@dataclass(frozen=True)
class Keys:
    prefix: str

    @property
    def meta(self) -> str:
        return f"{self.prefix}:meta"

    @property
    def trending(self) -> str:
        return f"{self.prefix}:trending"

    @property
    def hidden(self) -> str:
        return f"{self.prefix}:hidden"

    @property
    def imports(self) -> str:
        """For each imported file's digest, how its lines were numbered."""
        return f"{self.prefix}:imports"

    @property
    def workers(self) -> str:
        """Each worker's latest heartbeat."""
        return f"{self.prefix}:workers"

    @property
    def hold(self) -> str:
        return f"{self.prefix}:hold"

    def lasting(self, shards: int) -> list[str]:
        """What a backup has, besides heads. All else is made again from these."""
        return [
            self.imports,
            self.hidden,
            *map(self.catalogue, ("records", "expiring", "closed")),
            *(
                self.shard(n, own)
                for n in range(shards)
                for own in ("users", "archives", "accounts", "links", "clicks")
            ),
            *map(self.trained, ("files", "ledgers")),
            self.model("pages"),
        ]

    def draft(self, tag: str, number: int) -> str:
        """Where a key with this hash tag is put together during a restore."""
        return f"{self.prefix}:{{{tag}}}:draft:{number}"

    def recs(self, user_id: str) -> str:
        return f"{self.prefix}:recs:{user_id}"

    def ticket(self, user_id: str) -> str:
        """On a cluster, who is about to write this user's list. It lies in the list's slot."""
        return f"{self.prefix}:{{{_tags()[key_slot(self.recs(user_id).encode())]}}}:ticket:{user_id}"

    def route(self, topic: str, partition: int) -> str:
        """The head of one partition of an input topic."""
        return f"{self.prefix}:route:{topic}:{partition}"

    def catalogue(self, part: str) -> str:
        """`part` is head, records, expiring or closed. Their tag is the name of the hidden set, written with them."""
        return f"{self.prefix}:{{{self.hidden}}}:{part}"

    def shard(self, shard: int, part: str) -> str:
        """`part` is head, users, archives, accounts, links, clicks, dirty, refresh or ticket."""
        return f"{self.prefix}:{{shard{shard}}}:{part}"

    def model(self, part: str) -> str:
        """`part` is head, pages or changes."""
        return f"{self.prefix}:{{model}}:{part}"

    def trained(self, part: str) -> str:
        """`part` is ledgers, files or lease."""
        return f"{self.prefix}:{{trained}}:{part}"
