"""The ids of volunteers, teams and hosts, as people type them."""


def id_in(text: str) -> int:
    """0, which nothing has, if the text is not one."""
    return int(text) if text.isascii() and text.isdigit() and len(text) < 10 else 0
