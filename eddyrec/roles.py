"""The kinds of worker, in the order that events reach them."""

import enum


class Role(enum.StrEnum):
    ROUTE = "route"
    PROFILE = "profile"
    LEARN = "learn"
    RANK = "rank"
    TRAIN = "train"
