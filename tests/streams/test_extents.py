import pytest

from eddyrec.state.heads import Progress
from eddyrec.streams.extents import Extent


@pytest.mark.parametrize(
    ("topic_id", "offset", "loss", "resumed", "new_source"),
    [
        ("", None, None, 10, False),
        ("same", 10, None, 10, False),
        ("same", 20, None, 20, False),
        ("same", 7, "no longer has the offsets 7 to 9, which are still to be read", 10, False),
        ("same", 25, "ends at offset 20, but was read up to 25", 20, True),
        ("older", 25, "was deleted and created again", 10, False),
    ],
)
def test_a_loss_is_named_and_reading_goes_on_with_what_is_left(topic_id, offset, loss, resumed, new_source):
    extent, progress = Extent("same", 10, 20), Progress(topic_id, offset)
    assert extent.loss(progress) == loss
    extent.resume(progress)
    assert (progress.topic_id, progress.offset, "losses" in progress.counts) == ("same", resumed, new_source)
