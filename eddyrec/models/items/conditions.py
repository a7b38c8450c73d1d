"""The conditions that events have come with, such as device = phone."""

from collections import Counter

import numpy as np

from eddyrec.models.base import Batch
from eddyrec.models.tables import Memory

MAX_FIELDS = 64
MAX_VALUES = 1000  # of one field


class Conditions:
    """Several models may hold one; they share its memory."""

    def __init__(self, memory: Memory) -> None:
        self.table = memory.table("conditions")
        self.names = self.table.column("name", object)
        self._values: Counter[str] = Counter()

    def admit(self, batch: Batch) -> np.ndarray:
        """The rows of the batch's conditions. New ones get a row while their field has room."""
        rows = self.table.find(batch.context)
        unknown = batch.context[(rows < 0) & (batch.context != 0)]
        if not len(unknown) or not batch.first_for("conditions"):
            return rows
        values = self._values
        values.update(field for field, _ in self.names.values[values.total() : self.table.size])
        admitted = []
        for key in dict.fromkeys(unknown.tolist()):
            field = batch.conditions[key][0]
            if values[field] < MAX_VALUES and (field in values or len(values) < MAX_FIELDS):
                values[field] += 1
                admitted.append(key)
        self.table.add(np.array(admitted, np.int64), [batch.conditions[key] for key in admitted])
        return self.table.find(batch.context)
