import numpy as np

from eddyrec import ModelConfig
from eddyrec.stages.profile import profile
from eddyrec.state.heads import Marks
from eddyrec.state.users import MemoryUsers
from eddyrec.streams import wire
from tests.support import checked, messy


def contexts(lessons):
    """Each lesson's origin, with all that the learner may read for it."""
    found = {}
    for n, origin in enumerate(lessons.origins.tolist()):
        first, at, targets = lessons.first[n], lessons.at[n], lessons.targets[n]
        rows = lessons.rows[first if targets else max(first, at - 16) : at + max(targets, 1)]
        found[origin] = rows.tobytes(), targets and lessons.archives.part(lessons.owners[n]).tobytes()
    return found


def test_lessons_too_large_for_one_record_arrive_whole_in_several(monkeypatch):
    events, users = checked(messy(6000, users=40)), MemoryUsers()
    events.origins["source"], events.origins["position"] = 1 + events.user_keys % 3, np.arange(len(events))
    users.write(profile(events.take(np.arange(5000)), users, ModelConfig(), 0).changes)
    lessons = profile(events.take(np.arange(5000, len(events))), users, ModelConfig(), 0.2).lessons
    monkeypatch.setattr(wire, "MAX_INTERNAL_RECORD_BYTES", 50_000)
    records, marks, received = wire.encode_parts(lessons), Marks(), {}
    for record in records:
        part = wire.decode(record, wire.LESSONS)
        assert len(marks.admit_together(part.origins)) == len(part)
        received |= contexts(part)
    assert len(records) > 2
    assert max(map(len, records)) < 50_000
    assert len(lessons.archives.values)
    assert received == contexts(lessons)
