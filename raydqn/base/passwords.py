"""Keeps the passwords and access tokens in URIs out of messages and stored configs."""

import re
from typing import Any

HIDDEN = "***"
# A password may hold a colon, a slash or an at sign. Digits and a slash are a port and a path.
_PASSWORD = re.compile(r"(://[^\s/:@]*:)(?!\d+/)\S+(@[^\s@/]*)")
_QUERY = re.compile(
    r"([?&;][\w.-]*(?:token|sig|signature|secret|password|pwd|key|credential)=)[^\s&;'\"]+",
    re.IGNORECASE,
)


def without_passwords(value: Any) -> Any:
    """Text, or plain data that holds text, with each secret of a URI replaced by `HIDDEN`."""
    if isinstance(value, dict):
        return {name: without_passwords(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(map(without_passwords, value))
    if isinstance(value, str) and "://" in value:
        return _QUERY.sub(rf"\1{HIDDEN}", _PASSWORD.sub(rf"\1{HIDDEN}\2", value))
    return value


def lacks_password(value: Any) -> bool:
    return bool(re.search(r"://\S*[:=]\*\*\*", str(value)))
