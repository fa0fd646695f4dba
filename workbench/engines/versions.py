"""The order of engines' versions."""

from packaging.version import InvalidVersion, Version


def version_order(text: str) -> Version:
    """A sort key. What is no version, such as a commit or a class's hash, comes before every release."""
    try:
        return Version(text)
    except InvalidVersion:
        return Version("0")
