"""Which cuboids to store: all of a small lattice, and of a large one those that save the most reading.

The greedy choice is that of Harinarayan, Rajaraman and Ullman, "Implementing data cubes efficiently".
"""

import heapq
import math
from collections.abc import Callable, Iterator, Mapping, Sequence

Levels = frozenset[str]
APEX: Levels = frozenset()

MOST_CANDIDATES = 4096


def cuboids(
    with_parents: Mapping[str, Levels], wanted: Callable[[Levels], bool] = lambda _: True
) -> Iterator[Levels]:
    """The lattice from the apex down, lazily. Nothing is reached by way of a cuboid that is not `wanted`."""
    seen, waiting = {APEX}, [APEX]
    for cuboid in waiting:
        yield cuboid
        for parents in with_parents.values():
            if (finer := cuboid | parents) not in seen and len(waiting) < MOST_CANDIDATES:
                seen.add(finer)
                waiting += [finer] if wanted(finer) else []


def expected_rows(cells: float, rows: int) -> float:
    """How many of the cells hold a row, if rows fall into them evenly (Cardenas). Skew makes it fewer."""
    return -cells * math.expm1(-rows / cells) if cells else 0


def most_useful(
    sizes: Mapping[Levels, float], depths: Sequence[int], table_rows: int, max_rows: int, max_cuboids: int
) -> list[Levels]:
    """The apex, then again and again the cuboid that saves the most for its share of the budget.

    `depths` tells how many dimensions each cuboid has. Queries of each depth count alike in all, so the few
    that people ask most, by one or two dimensions, are not drowned by the many deep ones.
    """
    import numpy as np

    candidates = list(sizes)
    levels = sorted(APEX.union(*candidates))
    holds = np.array([[level in cuboid for level in levels] for cuboid in candidates], dtype=np.float32)
    answers = [np.flatnonzero(lacking == 0) for lacking in (1 - holds) @ holds.T]
    weights = 1 / np.bincount(depths)[list(depths)]
    size = [max(1.0, sizes[cuboid]) for cuboid in candidates]
    costs = np.full(len(candidates), float(table_rows))

    def worth(index: int) -> float:
        saved = np.maximum(costs[answers[index]] - size[index], 0) * weights[answers[index]]
        return float(saved.sum()) / (size[index] / max_rows + 1 / max_cuboids)

    chosen, room = [APEX], max_rows - 1.0
    costs[candidates.index(APEX)] = 1
    # A cuboid's worth only falls as others are chosen, so only the best needs to be judged anew.
    queue = sorted((-worth(index), index) for index in range(len(candidates)))
    while queue and len(chosen) < max_cuboids:
        _, index = heapq.heappop(queue)
        if size[index] > room or not (now := worth(index)):
            continue
        if queue and now < -queue[0][0]:
            heapq.heappush(queue, (-now, index))
            continue
        chosen.append(candidates[index])
        room -= size[index]
        costs[answers[index]] = np.minimum(costs[answers[index]], size[index])
    return chosen
