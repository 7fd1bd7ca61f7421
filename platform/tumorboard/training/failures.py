"""Why training a member can fail. The queue reads these, and should not load PyTorch to do so."""

from tumorboard.errors import TumorboardError

DIVERGED, OUT_OF_MEMORY = "diverged", "ran out of memory"
STOPPED, NODE_LOST = "its worker stopped", "its node was lost"
ADVICE = {
    DIVERGED: "Give it a lower learning_rate.",
    OUT_OF_MEMORY: "Give it a smaller batch_size or size.",
    STOPPED: "Give it a smaller batch_size.",
    NODE_LOST: "Run the job again: finished work is kept.",
}
"""For each failure after which a member is tried again."""
_MEMORY_WORDS = ("out of memory", "can't allocate memory", "could not create a primitive")


class TrainingError(TumorboardError):
    """A failure of one member, which the run survives. A cause in `ADVICE` is worth a retry."""


def explained(name: str, error: Exception, retries: list[str]) -> TumorboardError:
    if isinstance(error, TumorboardError):
        return error
    if isinstance(error, MemoryError) or any(word in str(error).lower() for word in _MEMORY_WORDS):
        return TrainingError(OUT_OF_MEMORY)
    if isinstance(error, OSError):
        return TumorboardError(f"{error.filename or name}: {error.strerror or error}")
    if OUT_OF_MEMORY in retries:
        return TrainingError(f"{OUT_OF_MEMORY}, and fails with a smaller batch: {error}")
    return TumorboardError(f"Member '{name}' failed in training: {error}")
