"""Settings of the ledger."""

from assayline.schemas.base import Settings


class LedgerConfig(Settings):
    pass
