"""Candidate generation: the members' scores, and each session's shortlist."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from sessionrank.data.sessions import Sessions
from sessionrank.kernels.cpu.top_k import select_top_k
from sessionrank.models.ensemble.score_normalization import normalize_scores
from sessionrank.models.fallback import FallbackScorer
from sessionrank.models.recommender import Recommender
from sessionrank.models.statistics import TrainingStatistics


@dataclass(frozen=True)
class Shortlists:
    member_scores: list[np.ndarray]  # each [sessions, candidates]
    mean_scores: np.ndarray  # [sessions, candidates]: the mean normalized score; minus infinity if masked
    columns: np.ndarray  # [sessions, shortlist]: the best candidates by `mean_scores`


class CandidateGenerator:
    def __init__(
        self, members: Iterable[Recommender], statistics: TrainingStatistics, candidates: np.ndarray
    ) -> None:
        # Exact, because ranks and trees would turn a batch's rounding error into a different list.
        self._scorers = [FallbackScorer(member, statistics, candidates, exact=True) for member in members]

    def score_members(self, sessions: Sessions) -> list[np.ndarray]:
        return [scorer(sessions)[0] for scorer in self._scorers]

    def generate_shortlists(self, sessions: Sessions, size: int) -> Shortlists:
        """The mean is unweighted, so that any one member can put an item on a shortlist."""
        scores = self.score_members(sessions)
        mean_scores = sum(map(normalize_scores, scores[1:]), normalize_scores(scores[0])) / len(scores)
        mean_scores[np.isneginf(scores[0])] = -np.inf
        return Shortlists(scores, mean_scores, select_top_k(mean_scores, size)[0])
