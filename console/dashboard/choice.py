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
    seek: str = ""
    """Where the search for that record's match starts."""
    finding: str = ""
    until: str = ""
    """The last crawl in the chart of `finding`."""

    @classmethod
    def of(cls, query: Mapping[str, str]) -> "Viewing":
        return cls(*(query.get(name, "") for name in cls._fields))

    @property
    def narrowed(self) -> bool:
        return bool(self.run or self.reason or self.crawl)

    def kept(self, changing: str) -> dict[str, str]:
        """What stays of this choice when its run, reason or crawl changes: the records start again at the newest."""
        gone = (changing, "route", "after", "record", "seek")
        return {name: value for name, value in self._asdict().items() if value and name not in gone}

    def narrow(self, kind: str, name: str) -> str:
        """The address with this run, reason or crawl."""
        return Viewing(**self.kept(kind)).link(**{kind: name})

    def link(self, **changes: str) -> str:
        """The address of this choice with these changes."""
        return "?" + urlencode({name: value for name, value in self._replace(**changes)._asdict().items() if value})
