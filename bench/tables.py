"""Markdown for the generated pages."""

from pathlib import Path

MARKER = "<!-- `python -m bench report` generates everything below. -->"


def table(header: list[str], rows: list[list[str]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join("| " + " | ".join(cell.replace("|", r"\|") for cell in line) + " |" for line in lines)


def rewrite(path: Path, parts: list[str]) -> None:
    """Replaces what stands below the page's marker."""
    preface = path.read_text().partition(MARKER)[0] if path.exists() else ""
    path.write_text("\n\n".join([preface.rstrip(), MARKER, *parts]).lstrip() + "\n")
