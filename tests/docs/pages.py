"""Takes the blocks, the commands and the links out of the README and the docs."""

import re
import shlex
from pathlib import Path

ROOT = Path(__file__).parents[2]
# Each page by its path in the repository, without ".md".
PAGES = {
    path.relative_to(ROOT).with_suffix("").as_posix(): path
    for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
}
FENCED = re.compile(r"^ *(?:```|~~~)(\S*)\n(.*?)^ *(?:```|~~~)$", re.MULTILINE | re.DOTALL)


def blocks(page):
    """The language and the text of each fenced block."""
    return FENCED.findall(PAGES[page].read_text())


def prose(path):
    return FENCED.sub("", path.read_text())


def commands(block):
    """Each command of a shell block, which may take several lines."""
    command = ""
    for line in block.splitlines(keepends=True):
        command += line
        try:
            words = shlex.split(command, comments=True)
        except ValueError:  # A quote is still open.
            continue
        if not line.endswith("\\\n"):
            yield from [command] if words else []
            command = ""
    assert not command, f"this command does not end: {command}"


def programs(command):
    """The words of each program that a command starts, without the variables before them."""
    lexer = shlex.shlex(command, posix=True, punctuation_chars=True)
    lexer.whitespace_split = True
    found = [[]]
    for word in lexer:
        if word in ("|", "||", "&", "&&", ";", "("):
            found.append([])
        elif found[-1] or not re.match(r"\w+=", word):
            found[-1].append(word)
    return [words for words in found if words]


def links(path):
    """The targets that are in the repository."""
    targets = re.findall(r"\]\(([^)\s]+)\)", re.sub(r"`[^`\n]*`", "", prose(path)))
    return [target for target in targets if "://" not in target]


def anchors(path):
    """The names that GitHub gives a page's headings."""
    headings = re.findall(r"^#+ (.*)", prose(path), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}
