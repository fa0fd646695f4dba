"""The order of engines' versions."""

from packaging.version import InvalidVersion, Version

_NONE = Version("0")


def version_order(text: str) -> Version:
    """A sort key. What is no version, such as a commit or a class's hash, comes before every release."""
    if text.isascii() and text.isdigit():
        return Version(f"0.0.{text}")  # llama.cpp counted its builds before it had versions
    try:
        return Version(text)
    except InvalidVersion:
        return _NONE


def is_release(text: str) -> bool:
    """Whether only one state of the source has this version. A build that was given none calls itself 0.0.0."""
    version = version_order(text)
    return any(version.release) and not version.is_prerelease and not version.is_postrelease
