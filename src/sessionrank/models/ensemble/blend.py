"""The weighted ensemble. A member may be a blend itself, which makes two levels."""

import numpy as np
from scipy.special import softmax

from sessionrank.config.ensembles import BlendSettings
from sessionrank.data.score_matrix import Cells, Scorer
from sessionrank.data.sessions import Sessions
from sessionrank.models.ensemble.base import Ensemble
from sessionrank.models.ensemble.candidates import Shortlists
from sessionrank.models.ensemble.out_of_fold import FeatureExtractor
from sessionrank.models.ensemble.score_normalization import (
    compute_borda_scores,
    compute_log_probabilities,
    compute_weighted_sum,
)
from sessionrank.readers.submission import SUBMISSION_LENGTH


class Blend(Ensemble[BlendSettings]):
    settings_type = BlendSettings

    def build_scorer(self, candidates: np.ndarray) -> Scorer:
        generator = self._build_generator(candidates)

        def score(sessions: Sessions, masked_cells: Cells) -> np.ndarray:
            scores = generator.score_members(sessions)
            if self.settings.method == "rank":
                return compute_weighted_sum(
                    self.weights / self.weights.sum(), map(compute_borda_scores, scores)
                )
            return softmax(compute_weighted_sum(self.weights, map(compute_log_probabilities, scores)), axis=1)

        return score

    def _build_feature_extractor(self, candidates: np.ndarray) -> FeatureExtractor:
        def normalize_member(scores: np.ndarray, columns: np.ndarray) -> np.ndarray:
            if self.settings.method == "rank":
                return np.take_along_axis(compute_borda_scores(scores), columns, axis=1) / SUBMISSION_LENGTH
            return compute_log_probabilities(scores, columns)

        def extract_features(sessions: Sessions, shortlists: Shortlists) -> np.ndarray:
            return np.stack(
                [normalize_member(scores, shortlists.columns) for scores in shortlists.member_scores], axis=2
            )

        return extract_features
