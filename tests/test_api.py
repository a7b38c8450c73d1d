import pytest

from eddyrec import Recommender
from eddyrec.errors import InputError


def test_one_id_is_not_taken_for_a_list_of_its_letters():
    with pytest.raises(InputError, match="users must be a list of ids, not 'ann'"):
        Recommender(models=["popularity"]).recommend_many("ann")
