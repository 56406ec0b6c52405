"""Draws an episode's pictures as an animated GIF. Text looks as it does in a dark terminal."""

from collections.abc import Sequence
from functools import cache
from pathlib import Path

import matplotlib
from PIL import Image, ImageDraw, ImageFont
from rich.cells import cell_len
from rich.console import Console
from rich.terminal_theme import MONOKAI
from rich.text import Text

from raydqn.base.errors import RaydqnError
from raydqn.base.files import atomic
from raydqn.tools.watch import Picture

_FONT_SIZE, _CELL_WIDTH, _CELL_HEIGHT, _MARGIN = 15, 9, 17, 12
_THEME = MONOKAI
_LAST_PICTURE_MS = 2000
_MOST_PIXELS = 2**31  # in all pictures together, which Pillow holds at once


def write_gif(pictures: Sequence[Picture], path: Path, fps: float) -> None:
    sizes = [_size(picture) for picture in pictures]
    width, height = (max(lengths) + 2 * _MARGIN for lengths in zip(*sizes, strict=True))
    if width * height * len(pictures) > _MOST_PIXELS:
        raise RaydqnError(
            f"{len(pictures)} pictures of {width} x {height} are too many; lower --steps"
        )
    images = (_draw(picture, (width, height)) for picture in pictures)
    durations = [round(1000 / fps)] * (len(pictures) - 1) + [_LAST_PICTURE_MS]
    with atomic(path) as draft:
        next(images).save(
            draft, "GIF", save_all=True, append_images=images, duration=durations, loop=0
        )


def _size(picture: Picture) -> tuple[int, int]:
    if isinstance(picture.content, str):
        lines = _lines(picture.content)
        width = max(line.cell_len for line in lines) * _CELL_WIDTH
        height = len(lines) * _CELL_HEIGHT
    else:
        height, width = picture.content.shape[:2]
    return max(width, len(picture.caption) * _CELL_WIDTH), height + 2 * _CELL_HEIGHT


def _draw(picture: Picture, size: tuple[int, int]) -> Image.Image:
    image = Image.new("RGB", size, _THEME.background_color)
    if isinstance(picture.content, str):
        _write(image, picture.content, _MARGIN)
    else:
        image.paste(Image.fromarray(picture.content), (_MARGIN, _MARGIN))
    _write(image, picture.caption, size[1] - _MARGIN - _CELL_HEIGHT)
    return image.quantize(method=Image.Quantize.FASTOCTREE)


def _write(image: Image.Image, text: str, top: int) -> None:
    """Cell by cell, so that columns line up whatever the font makes of a character."""
    console = Console(color_system="truecolor")
    for row, line in enumerate(_lines(text)):
        x, y = _MARGIN, top + row * _CELL_HEIGHT
        for characters, style, _ in line.render(console):
            ink, paper = _THEME.foreground_color, _THEME.background_color
            if style:
                ink = style.color.get_truecolor(_THEME) if style.color else ink
                paper = style.bgcolor.get_truecolor(_THEME, False) if style.bgcolor else paper
                ink, paper = (paper, ink) if style.reverse else (ink, paper)
            image.paste(paper, (x, y, x + cell_len(characters) * _CELL_WIDTH, y + _CELL_HEIGHT))
            for character in characters:
                image.paste(ink, (x, y), _glyph(character))
                x += cell_len(character) * _CELL_WIDTH


def _lines(text: str) -> list[Text]:
    return list(Text.from_ansi(text.expandtabs()).split(allow_blank=True))


@cache
def _glyph(character: str) -> Image.Image:
    mask = Image.new("L", (2 * _CELL_WIDTH, _CELL_HEIGHT))
    ImageDraw.Draw(mask).text((0, 0), character, 255, _font())
    return mask


@cache
def _font() -> ImageFont.FreeTypeFont:
    fonts = Path(matplotlib.get_data_path()) / "fonts" / "ttf"
    return ImageFont.truetype(fonts / "DejaVuSansMono.ttf", _FONT_SIZE)
