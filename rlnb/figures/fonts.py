"""Installed fonts for the Chinese, Japanese and Korean letters that matplotlib's own font lacks."""

import functools
from contextlib import suppress
from dataclasses import replace

from matplotlib import font_manager

_FAMILIES = (  # how their names begin
    *("Noto Sans CJK", "Noto Sans SC", "Noto Sans JP", "Noto Sans KR", "Source Han Sans"),
    *("Microsoft YaHei", "Microsoft JhengHei", "Yu Gothic", "MS Gothic", "Malgun Gothic", "SimHei"),
    *("PingFang", "Hiragino Sans", "Apple SD Gothic", "Arial Unicode"),
    *("WenQuanYi", "Droid Sans Fallback", "IPA", "Takao", "VL Gothic", "Nanum", "AR PL"),
    "Noto Serif CJK",
)


@functools.cache
def fallback_fonts() -> list[str]:
    """One installed family of each kind. matplotlib tries them in turn for each missing letter."""
    manager = font_manager.fontManager
    # matplotlib lists the fonts once and for all, so it misses any that were installed later.
    for path in set(font_manager.findSystemFonts()) - {font.fname for font in manager.ttflist}:
        with suppress(OSError, RuntimeError, ValueError):  # such as a font of coloured bitmaps
            manager.addfont(path)
    names = sorted({font.name for font in manager.ttflist})
    found = [next((name for name in names if name.startswith(f)), "") for f in _FAMILIES]
    families = list(filter(None, found))
    for family in families:
        _add_weights(family)
    return families


def _add_weights(family: str) -> None:
    """Let the nearest face stand in for normal and bold, or matplotlib warns in every figure."""
    fonts = font_manager.fontManager.ttflist
    faces = {font.weight: font for font in fonts if font.name == family}
    for weight in {400, 700} - {*faces}:
        distances = {each: font_manager.fontManager.score_weight(weight, each) for each in faces}
        fonts.append(replace(faces[min(distances, key=distances.__getitem__)], weight=weight))
