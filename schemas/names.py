"""Names that people type, and that may come back spelt in another way."""

import unicodedata


def name_key(name: str) -> str:
    """The same for names that differ only in letter case, spacing, Unicode form or characters that do not show."""
    shown = "".join(character for character in name if unicodedata.category(character) != "Cf")
    return " ".join(unicodedata.normalize("NFKC", unicodedata.normalize("NFKC", shown).casefold()).split())
