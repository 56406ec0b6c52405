"""Which stored settings can run code, and whether this user has made or approved them.

Each such setting has a *claim*: a digest of its name, its value and the files behind it. Approval
is a file of that name in the user's own data folder, which no stored file can bring along. To
carry it between the user's machines, a Ray job's run also holds each claim signed with their token.
"""

import hashlib
import hmac
import json
import logging
import os
import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import platformdirs

from raydqn.base.sources import is_ours
from raydqn.base.values import KEPT
from raydqn.config.bundles import Bundle
from raydqn.config.files import named_kinds, places_in
from raydqn.kernels.envs import BUILTIN

_OUR_NETWORKS = re.compile(r"raydqn\.(learner\..+|algorithms\..+|\w+\.networks)")
_SHORTEST_TOKEN = 32  # characters; a weaker one could be guessed from a signature
_approved_here: set[Path] = set()  # in case the data folder cannot be written


def claims(settings: Mapping[str, Any], bundles: Mapping[str, Bundle], env: str) -> dict[str, str]:
    """By key, for the settings that need approval when the environment is `env`."""
    found = {}
    for key, value in settings.items():
        if _can_run_code(key, value, env):
            behind = [bundles.get(named.place, Bundle()).files for named in places_in({key: value})]
            text = json.dumps([key, value, behind], sort_keys=True, default=str)
            found[key] = hashlib.sha256(text.encode()).hexdigest()
    return found


def is_approved(claim: str, signatures: Iterable[str]) -> bool:
    path = _approval(claim)
    with suppress(OSError):
        if path in _approved_here or path.exists():
            return True
    return not set(signatures).isdisjoint(signed([claim]))


def approve(claims: Collection[str]) -> None:
    try:
        for path in map(_approval, claims):
            path.parent.mkdir(parents=True, exist_ok=True)
            path.touch()
    except OSError as error:
        _approved_here.update(map(_approval, claims))
        logging.getLogger("raydqn").warning(
            "cannot remember that you trust this code, so later commands will need --trust-code: "
            "%s; XDG_DATA_HOME chooses another folder",
            error,
        )


def signed(claims: Iterable[str]) -> list[str]:
    return [
        hmac.new(token, f"raydqn trusts {claim}".encode(), "sha256").hexdigest()
        for claim in claims
        for token in _ray_tokens()
    ]


def _approval(claim: str) -> Path:
    return platformdirs.user_data_path("raydqn") / "trusted" / claim


def _ray_tokens() -> list[bytes]:
    """From each place where Ray looks for one."""
    tokens = {os.fsencode(os.environ.get("RAY_AUTH_TOKEN", "")).strip()}
    for place in (os.environ.get("RAY_AUTH_TOKEN_PATH", ""), "~/.ray/auth_token"):
        with suppress(OSError, RuntimeError):
            tokens.add(Path(place).expanduser().read_bytes().strip())
    return sorted(
        token for token in tokens if len(token) >= _SHORTEST_TOKEN and len(set(token)) > 8
    )


def _can_run_code(key: str, value: Any, env: str) -> bool:
    if key == "env":
        return _names_a_module(str(value))
    if named_kinds().get(key) == "code":
        place = str(value).rpartition(":")[0]
        return bool(value) and not (is_ours(place) and _OUR_NETWORKS.fullmatch(place))
    if key == "address":  # a cluster answers in pickles
        return bool(value)
    if key == "init":  # fsspec imports what a protocol names, and contacts its host
        return "://" in str(value)
    if not key.startswith("options."):
        return False
    texts = [
        text for text in _texts(value) if not (text.startswith(KEPT) and text.endswith(".npy"))
    ]
    if any(text.startswith(KEPT) for text in texts):
        return True
    if env in (*BUILTIN, *BUILTIN.values()):
        return False
    if _names_a_module(env):  # the user's code may make anything of a text
        return any(map(_says, texts))
    return not all(re.fullmatch(r"[\w -]*", text) for text in texts if _says(text))


def _names_a_module(env: str) -> bool:
    """Even one of ours counts, since a function that is named here is called with the options."""
    return ":" in env.removeprefix("gym:") and env not in BUILTIN.values()


def _says(text: str) -> bool:
    """False for numbers, truth values and None, in any brackets."""
    words = re.sub(r"^python:|\b(None|[Tt]rue|[Ff]alse|inf)\b|(?<=\d)[eE](?=[-+\d])", "", text)
    return not re.fullmatch(r"[-+\d.,()\[\] ]*", words)


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, list | dict):
        for item in [*value, *value.values()] if isinstance(value, dict) else value:
            yield from _texts(item)
