"""Where to look in a corpus, with no model."""
