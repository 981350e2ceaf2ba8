"""Names as people type them."""


def name_key(name: str) -> str:
    """The form in which names that differ only in case or spacing are equal."""
    return " ".join(name.replace("_", " ").split()).casefold()
