"""The files that steps read."""


def call_files(program: int, node: int) -> None:
    """No node's files count yet."""
