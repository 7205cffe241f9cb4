"""What the switch does while it is on."""

from __future__ import annotations

from dataclasses import dataclass, fields
from typing import TypedDict


class Keywords(TypedDict, total=False):
    keep_half: bool
    resize: bool
    cross_entropy: bool
    grid_sample: bool
    masked_fill: bool
    triangles: bool
    pixel_shuffle: bool
    nonzero: bool
    boolean_indexing: bool


@dataclass(frozen=True, kw_only=True)
class Settings:
    keep_half: bool = False
    resize: bool = True
    cross_entropy: bool = True
    grid_sample: bool = True
    masked_fill: bool = True
    triangles: bool = True
    pixel_shuffle: bool = True
    nonzero: bool = True
    boolean_indexing: bool = True

    @classmethod
    def of(cls, keywords: Keywords) -> Settings:
        for name, value in keywords.items():
            if name not in Keywords.__annotations__:
                raise TypeError(f"enable: expected the keywords keep_half, {', '.join(FAMILIES)}, got {name}")
            if not isinstance(value, bool):
                raise TypeError(f"enable: expected {name} to be a bool, got {value!r}")
        if keywords.get("keep_half") and not keywords.get("resize", True):
            raise ValueError("enable: keep_half=True expected resize=True, got resize=False")
        return cls(**keywords)


FAMILIES = tuple(field.name for field in fields(Settings) if field.name != "keep_half")
