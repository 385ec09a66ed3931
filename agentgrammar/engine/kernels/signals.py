"""How the core asks Python for something. Each leaves the core consistent, to be called again."""


class Interruption(Exception):
    """Carries one number."""

    @property
    def number(self) -> int:
        return int(self.args[0])


class NoSuchRow(Exception):
    """Not an interruption: calling again won't help."""


class NeedsFragment(Interruption):
    """The parser has reached the fragment with this id, which isn't lowered yet."""


class WantsCircuit(Interruption):
    """The splits of the leaf with this id have cost as much as compiling it would."""


class CacheFull(Interruption):
    """The caches have outgrown their limit."""


class Stale(Interruption):
    """A matcher's states were evicted, and its history has to be replayed."""


class TooMuchWork(Interruption):
    """One step has handled more parser items than `MAX_STEP_WORK` allows."""
