"""V-STAN against a reference implementation in plain Python."""

import numpy as np
import pytest
from helpers import to_item_lists

from sessionrank.config.recipes import Recipe
from sessionrank.data.time import DAY
from sessionrank.models.factory import build_recommender


@pytest.mark.parametrize(("neighbours", "sample"), [(1000, 1000), (7, 1000), (3, 5)])
def test_scores_match_reference(data, neighbours, sample):
    train_data, test_sessions = data.take_oldest(400), data.sessions.slice(400, 430).select_views()
    model = build_recommender(
        Recipe.load("vstan", {"neighbours": neighbours, "sample": sample}), data.catalogue
    )
    model.fit(train_data, None)
    settings, sessions = model.settings, to_item_lists(train_data.sessions)
    item_count = len(data.catalogue.items)

    expected = np.zeros((len(test_sessions), item_count))
    for row, viewed_items in enumerate(to_item_lists(test_sessions)):
        similarity, shared_positions, latest_first = {}, {}, viewed_items[::-1][:50]
        for item in dict.fromkeys(latest_first):
            matching_sessions = [neighbor for neighbor, session in enumerate(sessions) if item in session]
            for neighbor in matching_sessions[-sample:]:
                age_days = (train_data.end_time - train_data.sessions.end_time[neighbor]) / DAY
                recency_weight = 0.5 ** (age_days / settings.half_life_days)
                weight = settings.position_decay ** latest_first.index(item) * recency_weight
                weight *= (
                    np.log1p(len(sessions) / len(matching_sessions)) ** settings.idf
                    / len(set(sessions[neighbor])) ** 0.5
                )
                similarity[neighbor] = similarity.get(neighbor, 0) + weight
                shared_positions.setdefault(neighbor, sessions[neighbor].index(item))
        for neighbor in sorted(similarity, key=similarity.get)[-neighbours:]:
            for position, item in enumerate(sessions[neighbor]):
                event_weight = settings.purchase_weight if position == len(sessions[neighbor]) - 1 else 1
                expected[row, item] += (
                    similarity[neighbor]
                    * event_weight
                    * settings.distance_decay ** abs(position - shared_positions[neighbor])
                )
    np.testing.assert_allclose(
        model.build_scorer(np.arange(item_count))(test_sessions, None), expected, rtol=1e-4
    )
