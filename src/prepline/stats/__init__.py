"""Statistics that steps, samples, summaries and profiles share."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from numpy.typing import NDArray

    Array = NDArray[Any]
else:
    # Annotating an array must not import NumPy, which a small load does without.
    Array = Any
