"""The base of everything that is written to a file."""

from typing import Annotated

import msgspec

Microseconds = Annotated[float, msgspec.Meta(gt=0, le=1e12)]
Positive = Annotated[float, msgspec.Meta(gt=0)]
Count = Annotated[int, msgspec.Meta(ge=0)]


class Plain(msgspec.Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """Immutable data that is checked when read.

    Files leave defaults out, so a default is part of the format and must not change. Unknown
    fields are refused, since rewriting the file would drop them.
    """
