"""Choosing how many members vote."""

from collections.abc import Callable, Sequence

from raytrain.combining.combiners import Combiner, HardVote, SoftVote


def progressive_validation(
    vote: type[HardVote | SoftVote], members: Sequence[str], validate: Callable[[Combiner], float]
) -> tuple[Combiner, list[float]]:
    """Rank the members, and validate the vote of the top 1, 2, … n. Returns the best, smallest vote and every score."""
    ranked = sorted(members, key=lambda member: -validate(SoftVote([member])))
    votes = [vote(ranked[:size]) for size in range(1, len(ranked) + 1)]
    scores = [validate(candidate) for candidate in votes]
    return votes[scores.index(max(scores))], scores
