"""The kinds of worker, in the order that events reach them."""

import enum

SERVE = "serve"  # not a stage, but started and supervised like one


class Role(enum.StrEnum):
    ROUTE = "route"
    PROFILE = "profile"
    LEARN = "learn"
    RANK = "rank"
    TRAIN = "train"
