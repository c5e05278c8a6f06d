"""The calls about the cluster itself: its workers, devices, usage, teams and tokens."""

from __future__ import annotations

import datetime
from collections.abc import Mapping
from typing import Literal, cast

from . import _native, _options
from ._calls import parsed, result
from ._errors import BadRequest
from ._options import Amount, Duration, Texts
from .types import Device, Status, Team, Token, Usage, Worker


def resource_and_address(device: str | None) -> tuple[str, str]:
    resource, _, address = (device or "").partition(":")
    if device is not None and not (resource and address):
        raise BadRequest(f'device is {device!r}; write it like "gpu:3"')
    return resource, address


def amounts(keyword: str, given: Mapping[str, Amount] | None) -> str | None:
    return None if given is None else ",".join(_options.pairs(keyword, given)) or "none"


class Administration:
    """The part of Cluster that is not about applications. Each method is the `allot` command of its name."""

    _connection: _native.Connection

    def status(self) -> Status:
        return cast(Status, parsed(_native.status(self._connection)))

    def workers(self) -> list[Worker]:
        return cast("list[Worker]", parsed(_native.workers(self._connection)))

    def devices(self) -> list[Device]:
        return cast("list[Device]", parsed(_native.devices(self._connection)))

    def usage(
        self,
        *,
        since: datetime.date | str | None = None,
        until: datetime.date | str | None = None,
        user: str | None = None,
    ) -> Usage:
        """Device-hours. `since` and `until` are days in UTC."""
        flags = _options.flags({"since": since, "until": until, "user": user})
        return cast(Usage, parsed(_native.usage(self._connection, flags)))

    def ui(self) -> str:
        """A link that signs a browser in to the web UI."""
        return result(_native.web_link(self._connection))

    def drain(self, worker: str, *, wait: bool = True) -> Worker:
        """Empties a worker without losing work."""
        return cast(Worker, parsed(_native.drain(self._connection, worker, wait)))

    def cordon(self, worker: str, device: str | None = None, *, reason: str = "") -> None:
        """Gives a worker, or one device such as "gpu:3", no new work."""
        result(_native.cordon(self._connection, worker, resource_and_address(device), reason))

    def uncordon(self, worker: str, device: str | None = None) -> None:
        result(_native.uncordon(self._connection, worker, resource_and_address(device)))

    def forget(self, worker: str, *, force: bool = False) -> Worker:
        """Drops a worker that is gone for good."""
        return cast(Worker, parsed(_native.forget(self._connection, worker, force)))

    def teams(self) -> list[Team]:
        return cast("list[Team]", parsed(_native.teams(self._connection)))

    def set_team(
        self,
        name: str,
        *,
        quota: Mapping[str, Amount] | None = None,
        limit: Mapping[str, Amount] | None = None,
        weight: int | None = None,
        add: Texts = (),
        remove: Texts = (),
    ) -> Team:
        """Makes a team, or changes what is given. An empty quota or limit removes it."""
        call = _native.set_team(
            self._connection,
            name,
            amounts("quota", quota),
            amounts("limit", limit),
            weight,
            _options.several(add),
            _options.several(remove),
        )
        return cast(Team, parsed(call))

    def remove_team(self, name: str) -> Team:
        return cast(Team, parsed(_native.remove_team(self._connection, name)))

    def tokens(self) -> list[Token]:
        return cast("list[Token]", parsed(_native.tokens(self._connection)))

    def create_token(
        self,
        name: str,
        *,
        role: Literal["viewer", "user", "admin", "worker"] = "user",
        user: str | None = None,
        account: str | None = None,
        team: str | None = None,
        expires: Duration | None = None,
    ) -> Token:
        """The secret is under the key "token", and cannot be shown again."""
        flags = _options.flags({"role": role, "user": user, "account": account, "team": team, "expires": expires})
        return cast(Token, parsed(_native.create_token(self._connection, [*flags, "--", name])))

    def revoke_token(self, name: str) -> Token:
        return cast(Token, parsed(_native.revoke_token(self._connection, name)))
