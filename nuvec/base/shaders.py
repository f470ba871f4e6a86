"""The files of `shaders/`. Their names are unique, so a name needs no folder."""

import functools
import io
import os

from nuvec.base import config


@functools.cache
def paths() -> dict[str, str]:
    walk = os.walk(config.data_folder("shaders", "shaders"))
    return {
        name: f"{folder}/{name}"
        for folder, _, names in walk
        for name in names
        if name.endswith((".metal", ".h")) and not name.startswith(".")
    }


@functools.cache
def text(name: str) -> str:
    with io.open(paths()[name], "rb") as file:
        return file.read().decode()
