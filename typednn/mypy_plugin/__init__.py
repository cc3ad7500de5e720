"""A mypy plugin that checks shape annotations: `plugins = ["typednn.mypy_plugin"]`.

Shapes never enter mypy's own inference, where they would make correct code fail to type. `marks`
keeps each dimension string on its declared type, where subtyping does not look. After mypy has
checked a function, `schedule` has `statements` run through it on shapes in place of arrays.
"""

import re
import sys

from mypy.plugin import Plugin

# The plugin reaches past mypy's public interface, so it takes only the versions it is tested with.
OLDEST_MYPY = (2, 0)
NEWEST_MYPY = (2, 5)


def plugin(version: str) -> type[Plugin]:
    if not OLDEST_MYPY <= tuple(map(int, re.findall(r"\d+", version)[:2])) <= NEWEST_MYPY:
        oldest, newest = (f"{major}.{minor}" for major, minor in (OLDEST_MYPY, NEWEST_MYPY))
        print(
            f"warning: typednn.mypy_plugin is off, so shapes are not checked: it needs mypy "
            f"{oldest} to {newest}, but this is mypy {version}",
            file=sys.stderr,
        )
        return Plugin
    from typednn.mypy_plugin.hooks import ShapePlugin

    return ShapePlugin
