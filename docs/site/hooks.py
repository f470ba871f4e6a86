"""MkDocs hooks. The site keeps the repository's paths, so a link works in both."""

import re
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.exceptions import PluginError
from mkdocs.structure.files import File, Files
from mkdocs.structure.pages import Page

from docs.site import public

ROOT = Path(__file__).parents[2]
SOURCES = "*.md LICENSE bench/README.md bench/*.svg docs/*.md docs/guides/*.md docs/site/*.css"
# The pages of a large module, each with the modules that define its names. The last has the rest.
_OPERATIONS = {
    "Arrays and dtypes": "frontend core.dtype ops.dtypes ops.exchange ops.common",
    "Creating arrays": "ops.creation",
    "Shapes and indexing": "ops.shape ops.arrange ops.indexing ops.subscripts",
    "Element-wise": "ops.math",
    "Reductions and sorting": "ops.reduce ops.scan ops.sorting",
    "Matmuls and convolutions": "ops.products ops.einstein ops.convolution ops.hadamard ops.linalg",
    "Quantization": "ops.quantized ops.fp8",
    "Transforms": "transforms",
    "Saving and loading": "io",
    "Devices and memory": "core.device ops.system",
    "Other functions": "",
}
_LAYERS = {
    "nn: Modules and basic layers": "nn.module nn.utils nn.layers",
    "nn: Activations": "nn.activations ops",
    "nn: Convolution and pooling": "nn.convolution nn.pooling nn.upsample",
    "nn: Attention": "nn.transformer nn.positions",
    "nn: Norms and dropout": "nn.norms nn.dropout",
    "nn: Recurrent": "nn.recurrent",
    "nn: Quantized and sharded": "nn.quantized nn.sharded nn.distributed",
    "nn: Other layers": "",
}
TOPICS = {"nuvec": _OPERATIONS, "nuvec.nn": _LAYERS}
# A search puts the guides first, and last what few users need.
_BOOSTS = {
    "docs/(guides/|tutorial)": 2.0,
    "CHANGELOG|CONTRIBUTING|bench|docs/(architecture|testing|metal|reference/nuvec.array_api)": 0.2,
}


def _topic(value: Any, topics: dict[str, str]) -> str:
    home = value.__module__.removeprefix("nuvec.")
    return next(
        title for title, homes in topics.items() if home.startswith(tuple(homes.split() or [""]))
    )


def _page(title: str, module: ModuleType, names: list[str], preface: str = "") -> str:
    entries = "".join(f"::: {module.__name__}.{name}\n\n" for name in names)
    return f"# {title}\n\n{preface}\n\n{entries}"


def _preface(module: ModuleType) -> str:
    values = [f"`{n}`" for n, value in public.members(module).items() if public.is_value(value)]
    listed = f"\n\nValues: {', '.join(values)}." if values else ""
    return public.markdown(module) + listed


def _reference() -> Iterator[tuple[str, str]]:
    """The title and the text of each page."""
    for module in public.modules():
        defined = {n: x for n, x in public.members(module).items() if not public.is_value(x)}
        topics = TOPICS.get(module.__name__, {module.__name__: ""})
        for number, title in enumerate(topics):
            if names := [name for name, x in defined.items() if _topic(x, topics) == title]:
                yield title, _page(title, module, names, "" if number else _preface(module))


def on_files(files: Files, config: MkDocsConfig) -> Files:
    site = Files(file for file in files if file.src_dir != config.docs_dir)  # the theme's
    for path in (path for pattern in SOURCES.split() for path in ROOT.glob(pattern)):
        name = path.relative_to(ROOT).as_posix()
        site.append(File(name, str(ROOT), config.site_dir, config.use_directory_urls))
    section = next(item["Reference"] for item in config.nav or () if "Reference" in item)
    for title, text in _reference():
        name = f"docs/reference/{re.sub('[ :]+', '-', title.lower())}.md"
        site.append(File.generated(config, name, content=text))
        section.append({title: name})
    return site


def on_page_content(html: str, page: Page, **_: Any) -> None:
    if "<blockquote>" in html and page.file.generated_by:
        raise PluginError(f"An example in {page.title} is shown as a quotation, and not as code.")


def on_page_markdown(markdown: str, page: Page, **_: Any) -> str:
    """Weighs the page for the search, and links code such as `mx.sum` to its entry."""
    for paths, boost in _BOOSTS.items():
        if re.match(paths, page.file.src_uri):
            page.meta["search"] = {"boost": boost}
    parts = re.split(r"(^```.*?^```|^#[^\n]*)", markdown, flags=re.MULTILINE | re.DOTALL)
    return "".join(part if i % 2 else public.linked(part) for i, part in enumerate(parts))
