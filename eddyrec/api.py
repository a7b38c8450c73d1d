"""The calls that `Recommender` and `Client` share. HTTP and the commands make them too."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from typing import Any, Unpack

import msgspec

from eddyrec.inputs.requests import Request, Rules, identifier, identifiers, request_of
from eddyrec.listing import ClickThrough, Listing

Id = str | int
Time = float | str | datetime
Context = Mapping[str, Any] | None


class Api(ABC):
    """`context` defaults to that of the user's latest event, and `now` to the time of the latest events."""

    @abstractmethod
    def answer(self, requests: Sequence[Request]) -> list[Listing]:
        """A list for each request. All the calls for lists come through here."""

    @abstractmethod
    def learn(self, events: Any) -> None:
        """Take a frame or a list of dicts: user, item, and optionally ts, type, rating, id, session, count and list.

        Other columns are context. Rows may be in any order; those with no time follow all earlier events, in the order
        given. If any row is bad, InputError names it and nothing is taken.
        """

    @abstractmethod
    def add_items(self, items: Any) -> None:
        """Take catalogue rows: `item`, attributes, whose cells may be lists, and perhaps `hidden` and `expires`."""

    @abstractmethod
    def add_users(self, users: Any) -> None:
        """Take rows with `user` and attributes. Each replaces the attributes that its user had."""

    @abstractmethod
    def export_user(self, user: Id) -> dict[str, Any]:
        """All that is kept of a user, as plain data."""

    @abstractmethod
    def click_through(self) -> list[ClickThrough]:
        """Impressions and clicks that named a list, by its kind and model version."""

    @abstractmethod
    def change(self, field: str, entry: dict[str, Any]) -> None:
        """Apply one record of the topic of items or of users, as `field` says, and return once it has taken effect."""

    @abstractmethod
    def _record(self, item_id: str) -> bytes | None: ...

    def recommend(
        self, user: Id, k: int = 10, context: Context = None, now: Time | None = None, **rules: Unpack[Rules]
    ) -> Listing:
        """The best `k` items that `user` has no event on. An unknown user gets what is trending."""
        return self.recommend_many([identifier("user", user)], k, context, now, **rules)[0]

    def recommend_many(
        self, users: Iterable[Id], k: int = 10, context: Context = None, now: Time | None = None, **rules: Unpack[Rules]
    ) -> list[Listing]:
        """`recommend` for each of `users`, several times faster than one by one."""
        request = request_of("user", k, user="any", context=context, now=now, **rules)
        return self.answer([msgspec.structs.replace(request, user=user) for user in identifiers("users", users)])

    def recommend_for_session(
        self, items: Iterable[Id], k: int = 10, context: Context = None, user: Id | None = None, **rules: Unpack[Rules]
    ) -> Listing:
        """What goes with a visit or a basket of `items`, the latest last. With `user`, they follow that history."""
        return self.answer([request_of("session", k, items=items, context=context, user=user, **rules)])[0]

    def similar(self, item: Id, k: int = 10, **rules: Unpack[Rules]) -> Listing:
        """The items nearest to `item`, by who chose them and by their attributes."""
        return self.answer([request_of("similar", k, items=[identifier("item", item)], **rules)])[0]

    def trending(self, k: int = 10, context: Context = None, **rules: Unpack[Rules]) -> Listing:
        """What a stranger is most likely to choose. A filter gives a category's list."""
        return self.answer([request_of("trending", k, context=context, **rules)])[0]

    def rerank(
        self,
        user: Id | None,
        items: Iterable[Id],
        k: int | None = None,
        context: Context = None,
        **rules: Unpack[Rules],
    ) -> Listing:
        """`items` in the best order for `user`. Seen items stay, hidden ones go, and unknown ones come last."""
        request = request_of("rerank", k or 0, user=user, items=items, context=context, **rules)
        return self.answer([msgspec.structs.replace(request, k=len(request.items)) if k is None else request])[0]

    def predict_ratings(
        self, user: Id, items: Iterable[Id], context: Context = None, model: str | None = None
    ) -> Listing:
        """`items` as given, each with the rating that `user` would give it as its score.

        It comes from `model`; else from splitting if there is a context, or the first enabled model that rates.
        """
        user_id = identifier("user", user)
        return self.answer([request_of("ratings", 0, user=user_id, items=items, context=context, model=model)])[0]

    def predict_rating(self, user: Id, item: Id, context: Context = None, model: str | None = None) -> float:
        """Unknown ids fall back on what is known, down to the mean."""
        return self.predict_ratings(user, [identifier("item", item)], context, model)[0].score

    def shown(self, user: Id, listing: Listing, count: int | None = None) -> None:
        """Report that `user` saw a list, or its first `count` items."""
        self.learn(
            [{"user": user, "item": own.item, "type": "impression", "list": listing.id} for own in listing[:count]]
        )

    def item(self, item: Id) -> dict[str, Any] | None:
        """An item's attributes, with `item`, `hidden` and `expires`; None unless it is in the catalogue."""
        return msgspec.json.decode(record) if (record := self._record(identifier("item", item))) else None

    def update_item(self, item: Id, attributes: Mapping[str, Any]) -> None:
        """Change these attributes, and keep the others. None removes one."""
        cleared: dict[str, Any] = {"expires": 0, "hidden": False}
        changes = {field: cleared.get(field, []) if value is None else value for field, value in attributes.items()}
        self.change("item", changes | {"item": identifier("item", item), "merge": True})

    def hide_item(self, item: Id, hidden: bool = True) -> None:
        self.update_item(item, {"hidden": hidden})

    def expire_item(self, item: Id, at: Time | None) -> None:
        """Have the item leave all lists at a time, or with None never."""
        self.update_item(item, {"expires": at})

    def delete_item(self, item: Id) -> None:
        """Drop its attributes, and keep it out of all lists until it is added again."""
        self.change("item", {"item": identifier("item", item), "deleted": True})

    def join(self, visitor: Id, user: Id) -> None:
        """At login: the visitor's history, and any later events under that id, become the user's."""
        self.change("user", {"user": identifier("user", user), "visitor": identifier("visitor", visitor)})

    def erase_user(self, user: Id) -> None:
        """Remove all that is kept of a user and of the visitors who joined them. Events dated earlier stay out."""
        self.change("user", {"user": identifier("user", user), "erased": True})
