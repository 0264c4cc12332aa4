"""A MkDocs hook that lays the site out like the repository, so that one relative link works in both.

The pages link to files outside docs/. Images and styles are copied, and any other file becomes a page of its own.
"""

import re
from pathlib import Path
from typing import Any

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files, InclusionLevel

ROOT = Path(__file__).resolve().parents[2]
COPIED_SUFFIXES = (".png", ".webp", ".css")
RELATIVE_LINK = re.compile(r'(?:\]\(|<img src=")(?!https?:)(?P<path>[^)"#]+)')


def pages() -> list[Path]:
    """Returns every page of the manual."""
    outside_docs = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", ROOT / "results" / "README.md"]
    return outside_docs + sorted(ROOT.glob("docs/**/*.md"))


def on_files(files: Files, config: MkDocsConfig) -> Files:
    """Replaces the contents of docs/ with the manual's pages and the files that they link to."""
    site = [file for file in files if file.src_dir != config.docs_dir]  # These are the theme's files.
    paths = {*pages(), *(ROOT / stylesheet for stylesheet in config.extra_css)}
    for page in pages():
        paths.update((page.parent / link).resolve() for link in RELATIVE_LINK.findall(page.read_text()))
    for path in sorted(paths):
        if not path.is_file():
            continue  # MkDocs reports the broken link, with its page.
        name = path.relative_to(ROOT).as_posix()
        if needs_listing(name):
            listing = f"# {name}\n\n````{path.suffix.lstrip('.')}\n{path.read_text()}````\n"
            content = f"---\nsearch:\n  exclude: true\n---\n{listing}"
            site.append(File.generated(config, f"{name}.md", content=content, inclusion=InclusionLevel.NOT_IN_NAV))
        else:
            site.append(File(name, str(ROOT), config.site_dir, config.use_directory_urls))
    return Files(site)


def on_page_markdown(markdown: str, page: Any, **_: Any) -> str:
    """Points the links to source files at their listings."""
    if page.file.generated_by:
        return markdown
    return RELATIVE_LINK.sub(lambda link: f"{link[0]}.md" if needs_listing(link["path"]) else link[0], markdown)


def needs_listing(name: str) -> bool:
    return not name.endswith((".md", *COPIED_SUFFIXES))
