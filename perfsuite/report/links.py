"""The fragment of a page's address that opens one case."""

from urllib.parse import quote

from perfsuite.compare.sides import Key


def fragment(key: Key) -> str:
    """Name a case by its id and device alone, so that its link is the same in every report.

    A browser rewrites none of the result's characters, so it also serves as the view's element id.
    """
    case, device = (quote(text, safe=":/", errors="surrogatepass") for text in (key.id, key.device))
    return f"case={case}&device={device}"
