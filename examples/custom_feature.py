"""A reranker feature: sessionrank train fast --plugin custom_feature.py --set extra_features=long-sessions"""

import numpy as np

import sessionrank


@sessionrank.register_reranker_feature("long-sessions")
class LongSessions(sessionrank.RerankerFeature):
    """Whether a candidate usually occurs in sessions as long as this one."""

    column_names = ("candidate: mean log session length", "session: log length minus the candidate's")

    def fit(self, data):
        # `data` holds only the sessions before those that will be scored, so nothing leaks.
        sessions, item_count = data.sessions, len(self.catalogue.items)
        log_lengths = np.repeat(np.log(sessions.lengths), sessions.lengths)  # [events]
        sums = np.bincount(sessions.item_indices, log_lengths, item_count) + log_lengths.mean()
        return {"means": sums / (np.bincount(sessions.item_indices, minlength=item_count) + 1)}

    def compute(self, state, batch):
        means = state["means"][batch.item_indices]  # [sessions, shortlist]
        differences = np.log(batch.sessions.lengths)[:, None] - means
        return np.stack([means, differences], axis=2)
