"""MkDocs puts the files of conf/ into the manual, so that each key is explained in one place."""

from pathlib import Path

CONF = Path(__file__).parents[1] / "conf"
MARK = "<!-- The files of conf/ follow here in the built manual. -->"


def on_page_markdown(markdown: str, **_: object) -> str:
    """Return a page's `markdown`, with the files in place of the mark."""
    files = [*sorted(CONF.glob("*.yaml")), *sorted(CONF.glob("*/*.yaml"))]
    blocks = (
        f"**`{file.relative_to(CONF.parent).as_posix()}`**\n\n```yaml\n{file.read_text('utf-8')}```" for file in files
    )
    return markdown.replace(MARK, "\n\n".join(blocks))
