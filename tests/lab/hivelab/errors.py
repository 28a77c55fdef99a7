"""How the lab fails."""


class LabError(Exception):
    """A failure whose message is meant for the person who runs the lab."""


class HiveError(LabError):
    """Hive rejected a statement or a call."""
