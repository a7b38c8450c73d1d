"""The docs' examples run, their links work, and the settings page is current. Run this module to rewrite that."""

import json
import re
from pathlib import Path

import pytest

from eddyrec import ModelConfig, Settings
from eddyrec.config import HttpSettings
from eddyrec.security import KafkaSecurity

ROOT = Path(__file__).parents[1]
PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]
SETTINGS_PAGE = """\
# Settings

Settings come from `eddyrec.toml` in the working folder, or the file given with `--config`. Environment variables win
over the file: `EDDYREC_` and the name, with `__` for a dot and commas in a list, as in
`EDDYREC_FIELDS__USER=userId`.

```toml
kafka = "localhost:9092"
redis = "redis://localhost:6379/0"
topics = ["clicks", "ratings"]
fields = {{ user = "userId", item = "sku" }}

[model]
type_weights = {{ view = 0.5, refund = -2 }}
```

## System

{}

## Kafka security

These go under `[kafka_security]`.

{}

## HTTP

These go under `[http]`. A key has 16 or more ASCII characters, and no comma or space.

{}

## Model

These go under `[model]`, or straight to `Recommender(...)`.

{}
"""


def settings_page():
    def table(kind):
        rows = ["| Name | Default | Meaning |", "|---|---|---|"]
        for name, default in kind.model_construct().model_dump(mode="json", exclude={"model", "http"}).items():
            plain = default not in (None, "", []) and not name.endswith(("fields", "security"))
            shown = f"`{json.dumps(default)}`" if plain else ""
            rows.append(f"| `{name}` | {shown} | {kind.model_fields[name].description} |")
        return "\n".join(rows)

    return SETTINGS_PAGE.format(*map(table, (Settings, KafkaSecurity, HttpSettings, ModelConfig)))


def test_the_settings_page_is_current():
    assert (ROOT / "docs/settings.md").read_text(encoding="utf-8") == settings_page()


def test_python_examples_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    examples = [
        code for page in PAGES for code in re.findall(r"```python\n(.*?)```", page.read_text("utf-8"), re.DOTALL)
    ]
    assert examples
    for code in examples:
        exec(code, {})


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
            assert anchor in [heading.lower().replace(" ", "-") for heading in headings]


if __name__ == "__main__":
    (ROOT / "docs/settings.md").write_text(settings_page(), encoding="utf-8")
