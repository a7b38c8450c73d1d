"""The matrices here are small: several BLAS threads would only take cores from the other stages."""

import os
from contextlib import AbstractContextManager, nullcontext
from functools import cache
from typing import Any

from threadpoolctl import ThreadpoolController


@cache
def _controller() -> Any:
    return ThreadpoolController().select(user_api="blas")


def one_thread() -> AbstractContextManager[Any]:
    """Workers are started with one, and then need not ask."""
    return nullcontext() if os.environ.get("OPENBLAS_NUM_THREADS") == "1" else _controller().limit(limits=1)
