"""The shape of what the daemon reports as JSON."""

from typing import TypedDict


class HeldTable(TypedDict):
    table: str
    reason: str


class LastWrite(TypedDict):
    transaction_id: int
    tables: list[str]
    source_committed_at: object
    target_committed_at: object
    latency_seconds: float


class PolicyStatus(TypedDict):
    name: str
    state: str
    reason: str | None
    rpo_seconds: float | None
    applied_event_id: int
    lag_events: int
    last_write: LastWrite | None
    held_tables: list[HeldTable]
    unprotected_tables: list[object]


class SourceStatus(TypedDict):
    name: str
    newest_event_id: int
    logged_event_id: int
    rejected_records: int


class Problem(TypedDict):
    service: str
    error: str


class Status(TypedDict):
    policies: list[PolicyStatus]
    sources: list[SourceStatus]
    problems: list[Problem]


class RejectedRecord(TypedDict):
    offset: int
    reason: str
    payload: str
