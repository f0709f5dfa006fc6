"""Put measured tables and figures where the manual includes them."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

DOCS = Path(__file__).resolve().parents[1] / "docs"


def write_table(name: str, header: Sequence[str], rows: Iterable[Sequence[object]], below: str = "") -> None:
    """Into the manual if it has this table, and otherwise beside the full ones."""
    lines = [header, ["---"] * len(header), *rows]
    text = "".join("| " + " | ".join(map(str, line)) + " |\n" for line in lines)
    path = DOCS / "tables" / f"{name}.md"
    path = path if path.exists() else Path(__file__).parent / "tables" / path.name
    path.write_text(text + (f"\n{below}\n" if below else ""), encoding="utf-8")
    print(text, flush=True)


def save_figure(name: str, figure: Any) -> None:
    figure.savefig(DOCS / "figures" / f"{name}.png", dpi=100, metadata={"Software": None})
    print(f"docs/figures/{name}.png", flush=True)
