"""The name of every Redis key. Keys that one commit writes share a hash tag."""

from dataclasses import dataclass

STAMP_FIELD = "stamp"  # among the model's pages, and among the ledgers: changes whenever they do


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

    def recs(self, user_id: str) -> str:
        return f"{self.prefix}:recs:{user_id}"

    def route(self, topic: str, partition: int) -> str:
        """The head of one partition of an input topic."""
        return f"{self.prefix}:route:{topic}:{partition}"

    def catalogue(self, part: str) -> str:
        """`part` is head, records or expiring. Their tag is the name of the hidden set, which is written with them."""
        return f"{self.prefix}:{{{self.hidden}}}:{part}"

    def shard(self, shard: int, part: str) -> str:
        """`part` is head, users, archives, accounts, links, clicks, dirty or refresh."""
        return f"{self.prefix}:{{shard{shard}}}:{part}"

    def model(self, part: str) -> str:
        """`part` is head, pages or changes."""
        return f"{self.prefix}:{{model}}:{part}"

    def trained(self, part: str) -> str:
        """`part` is ledgers, files or lease."""
        return f"{self.prefix}:{{trained}}:{part}"
