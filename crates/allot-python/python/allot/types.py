"""What queries return: the objects that `--json` prints, as dictionaries. Later releases may add keys."""

from __future__ import annotations

from typing import Any, Literal, TypedDict

from typing_extensions import NotRequired

State = Literal["waiting", "running", "finished", "failed", "killed"]


class Exit(TypedDict, total=False):
    """Has one of these keys."""

    code: int
    signal: int
    error: str


class Port(TypedDict):
    host: str
    port: int


class TaskCounts(TypedDict):
    total: int
    finished: int
    failed: int
    running: int
    retried: int
    killed: NotRequired[int]


class Used(TypedDict):
    """Each is None if it was not measured."""

    cpu_ms: int | None
    peak_memory_mib: int | None
    gpu_utilisation_percent: float | None
    peak_gpu_memory_mib: int | None


class Attempt(TypedDict):
    number: int
    workers: list[str]
    resources: dict[str, list[str]]
    executors: list[int]
    cause: str | None
    exit: Exit | None
    needed_kill: bool
    usage: Used
    started_unix_ms: int
    ended_unix_ms: int | None


class Holdings(TypedDict):
    resources: dict[str, list[str]]
    shares: NotRequired[dict[str, float]]
    address_shares: NotRequired[dict[str, dict[str, float | None]]]
    quantities: NotRequired[dict[str, int]]


class ExecutorInfo(Holdings):
    """One placement on one worker. The last three keys are for Spark."""

    index: int
    worker: str
    state: str
    cause: str | None
    exit: Exit | None
    cores: int
    memory_mib: int
    ports: NotRequired[dict[str, Port]]
    profile: NotRequired[int]
    service: NotRequired[bool]
    dismissal: NotRequired[str | None]


class Stage(TypedDict):
    name: str
    state: str
    tasks: TaskCounts
    failed_tasks: str | None
    killed_tasks: str | None
    unfinished_tasks: str | None
    output: str | None
    retries: int
    time_limit_ms: int | None
    profile: dict[str, Any] | None
    command: list[str]
    max_running: int | None
    gang: int | None
    gang_app: str | None
    image: str | None


class RunningTask(Holdings):
    stage: str
    task: int
    worker: str
    executor: int
    ports: NotRequired[dict[str, Port]]


class FailedTask(Holdings):
    stage: str
    task: int
    entry: str | None
    worker: str
    attempts: int
    exit: Exit | None
    stderr: str


class Change(TypedDict):
    unix_ms: int
    user: str | None
    action: str
    reason: str | None


class ApplicationInfo(TypedDict):
    """Which of the keys that are not required it has depends on the kind of work."""

    id: str
    name: str
    user: str | None
    team: str | None
    priority: int
    preemptible: bool
    gang: int | None
    state: State
    reason: str
    details: list[str]
    tasks: TaskCounts
    command: list[str]
    directory: str
    request: dict[str, Any]
    executors: list[ExecutorInfo]
    exit: Exit | None
    exit_code: int | None
    submitted_unix_ms: int
    started_unix_ms: int | None
    ended_unix_ms: int | None
    usage: dict[str, Any]
    time_limit_ms: int | None
    output: str | None
    held: bool
    waits_for: list[str]
    changes: list[Change]
    stage_of: str | None
    ports: dict[str, Port]
    snapshot: dict[str, Any] | None
    image: str | None
    restart: bool
    ready: bool | None
    preparing: str | None
    attempts: NotRequired[list[Attempt]]
    stages: NotRequired[list[Stage]]
    running: NotRequired[list[RunningTask]]
    failures: NotRequired[list[FailedTask]]
    targets: NotRequired[list[dict[str, Any]]]
    max_cores: NotRequired[int | None]
    ui_url: NotRequired[str | None]
    driver: NotRequired[str | None]


class QueueEntry(TypedDict):
    id: str
    name: str | None
    user: str | None
    state: State
    team: str | None
    priority: int
    preemptible: bool
    idle_ms: int | None
    request: str
    reason: str
    held: bool
    submitted_unix_ms: int
    started_unix_ms: int | None
    time_limit_ms: int | None
    deadline_unix_ms: int | None
    estimated_start_unix_ms: int | None


class Refusal(TypedDict):
    app: str
    reason: str


class Changed(TypedDict):
    """`ids` and `refusals` have the first hundred."""

    changed: int
    ids: list[str]
    refused: int
    refusals: list[Refusal]


class Capacity(TypedDict):
    total: int
    used: float


class Status(TypedDict):
    cluster_id: str
    version: str
    leader: str | None
    outage: bool
    store_trouble: str | None
    warnings: list[str]
    history_bytes: int
    workers: dict[str, int]
    cores: Capacity | None
    memory_mib: Capacity | None
    resources: dict[str, Capacity]
    unavailable_devices: dict[str, int]
    apps: dict[str, int]


class Worker(TypedDict):
    id: str
    host: str
    state: Literal["alive", "draining", "lost"]
    connected: bool
    stopped: bool
    pauses: list[dict[str, Any]]
    trouble: str | None
    cordon: str | None
    reserved_for: str | None
    warnings: list[str]
    cores: int
    memory_mib: int
    resources: dict[str, list[str]]
    quantities: dict[str, dict[str, Any]]
    labels: dict[str, str]
    used: dict[str, Any]


class Holder(TypedDict):
    app: str
    amount: float
    user: str | None
    deadline_unix_ms: int | None


class Device(TypedDict):
    worker: str
    resource: str
    address: str
    used: float
    health: str
    reason: str | None
    cordon: str | None
    attributes: dict[str, str | int | bool | None]
    holders: list[Holder]
    utilisation_percent: int | None
    memory_used_mib: int | None
    processes: list[dict[str, Any]]


class Team(TypedDict):
    """`name` is None for the users who are in no team."""

    name: str | None
    quota: dict[str, float]
    effective_quota: dict[str, float]
    limit: dict[str, float]
    weight: int
    members: list[str]
    used: dict[str, float]
    borrowed: dict[str, float]
    past_use: float
    waiting: int


class Token(TypedDict):
    """`token` is the secret, which only a token that has just been made has."""

    name: str
    role: str
    user: str
    team: str | None
    account: str | None
    created_unix_ms: int
    created_by: str | None
    expires_unix_ms: int | None
    expired: bool
    token: NotRequired[str]


class Usage(TypedDict):
    teams: list[dict[str, Any]]
    users: list[dict[str, Any]]
    applications: list[dict[str, Any]]
