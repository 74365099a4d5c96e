"""Figures as Markdown, and their places in the manual: `<!-- bench:NAME -->...<!-- /bench -->`."""

import os
import platform
import re
from collections.abc import Iterable, Sequence
from importlib.metadata import version
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
PAGES = (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")))


def table(header: Sequence[str], rows: Iterable[Sequence[str]], note: str = "") -> str:
    """The first column holds labels and the rest figures. The hardware is named below."""
    lines = [f"| {' | '.join(cells)} |" for cells in (header, *rows)]
    lines.insert(1, "|---|" + "--:|" * (len(header) - 1))
    return "\n".join(["", "", *lines, "", *filter(None, [note]), hardware(), "", ""])


def cpu_info() -> str:
    info = Path("/proc/cpuinfo")
    return info.read_text() if info.exists() else ""


def has_bfloat16() -> bool:
    return "avx512_bf16" in cpu_info()


def hardware() -> str:
    model = re.search(r"model name\s*: (.+)", cpu_info())
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return (
        f"Hardware: {model[1] if model else platform.machine()}, {cores} cores "
        f"{'with' if has_bfloat16() else 'without'} bfloat16, PyTorch {version('torch')}."
    )


def publish(figures: dict[str, str], pages: Sequence[Path] = PAGES, write: bool = True) -> None:
    """Put each text between the markers of its name, and leave all else as it is."""
    texts = {page: page.read_text("utf-8") for page in pages}
    for name, figure in figures.items():
        opening, closing = f"<!-- bench:{name} -->", "<!-- /bench -->"
        page = next((page for page, text in texts.items() if opening in text), pages[0])
        before, _, rest = texts[page].partition(opening)
        old, closed, after = rest.partition(closing)
        if not closed or "<!-- bench:" in old:
            raise SystemExit(f"error: {page} has no {opening}...{closing}. Restore the markers.")
        texts[page] = before + opening + figure + closing + after
    for page, text in texts.items() if write else ():
        page.write_text(text, "utf-8")
