"""MkDocs hooks for links that leave docs/, such as ../examples/record.py.

They work as they are in a checkout. The built site gets a copy of each such file, as plain text.
"""

import re
from pathlib import Path

from mkdocs.structure.files import File

ROOT = Path(__file__).resolve().parents[1]
OUTSIDE = re.compile(r"\]\(\.\./([^)#\s]+)[^)\s]*\)")


def on_files(files, config):
    pages = files.documentation_pages()
    for path in {path for page in pages for path in OUTSIDE.findall(page.content_string)}:
        if (ROOT / path).is_file():  # otherwise MkDocs reports the link as broken
            content = (ROOT / path).read_bytes()
            files.append(File.generated(config, f"source/{path}.txt", content=content))


def on_page_markdown(markdown, **_):
    return OUTSIDE.sub(r"](source/\1.txt)", markdown)
