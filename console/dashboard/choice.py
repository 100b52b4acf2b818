"""What a viewer has chosen to look at. It is kept in the page's address."""

from collections.abc import Mapping
from typing import NamedTuple
from urllib.parse import urlencode


class Viewing(NamedTuple):
    """Each field is a parameter of the address, and empty where nothing is chosen."""

    run: str = ""
    reason: str = ""
    crawl: str = ""
    route: str = ""
    after: str = ""
    """Where the page of records starts."""
    record: str = ""
    """The record that is shown whole."""
    finding: str = ""
    until: str = ""
    """The last crawl in the chart of `finding`."""

    @classmethod
    def of(cls, query: Mapping[str, str]) -> "Viewing":
        return cls(*(query.get(name, "") for name in cls._fields))

    def link(self, **changes: str) -> str:
        """The address of this choice with these changes."""
        return "?" + urlencode({name: value for name, value in self._replace(**changes)._asdict().items() if value})
