"""The URLs that installers report and lock."""

import os
from urllib.parse import unquote, urlsplit


def file_name(url: str) -> str:
    return os.path.basename(unquote(urlsplit(url).path))
