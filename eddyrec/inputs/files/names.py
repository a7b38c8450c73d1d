"""The usual names of columns. They are compared without case, spaces or punctuation."""

import re
from collections.abc import Iterable, Sequence

Required = Sequence[Sequence[str]]  # for each column that a file must have, the simple names it may go by

# Besides the field's own name. The first that a file has is taken.
USUAL = {
    "user": "userid customerid customer customerno visitorid clientid memberid accountid reviewerid uid",
    "item": "itemid movieid productid articleid stockcode sku productcode product asin isbn bookid trackid",
    "type": "eventtype event eventname action",
    "id": "eventid",
    "session": "sessionid usersession invoiceno invoice invoiceid invoicenumber orderid orderno ordernumber basketid "
    "transactionid",
    "list": "listid",
    "rating": "stars",
    "ts": "timestamp datetime eventtime eventtimestamp invoicedate orderdate createdat time date",
    "count": "",
    "quantity": "qty",
}
PRICES = ("unitprice", "price", "itemprice")
# In a list of sales, these describe the item, whoever buys it.
OF_THE_ITEM = (*PRICES, "description", "title", "productname", "itemname", "brand", "category")
# And these follow from the item and the quantity.
OF_THE_SALE = ("total", "linetotal", "totalprice", "amount", "revenue")
RESERVED = {"item": ("hidden", "expires", "deleted", "merge"), "user": ("visitor", "erased")}
# An export may have such a column for reasons of its own, so these only act when --map names them.
ON_REQUEST = {
    "deleted": "delete items",
    "merge": "add to the items' attributes, rather than replace them",
    "visitor": "join the histories of other ids to these users",
    "erased": "erase users for good",
}


def simple(name: object) -> str:
    """
    >>> simple("Customer ID"), simple("#")
    ('customerid', '#')
    """
    return re.sub(r"[\W_]", "", str(name).lower()) or str(name)


def matches(cells: Iterable[object], required: Required) -> int:
    """How many of the required columns are among `cells`."""
    found = set(map(simple, cells))
    return sum(not found.isdisjoint(spellings) for spellings in required)
