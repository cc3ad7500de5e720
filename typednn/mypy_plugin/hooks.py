"""Where mypy calls the plugin."""

import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

from mypy.options import Options
from mypy.plugin import AnalyzeTypeContext, FunctionContext, Plugin, ReportConfigContext
from mypy.types import ANNOTATED_TYPE_NAMES, Type

from typednn.mypy_plugin import marks, schedule


class ShapePlugin(Plugin):
    """Claims no hook for any real function or method, which leaves them all to other plugins."""

    def __init__(self, options: Options) -> None:
        super().__init__(options)
        self._schedule = schedule.Schedule()
        self._fingerprint = _fingerprint()

    def report_config_data(self, ctx: ReportConfigContext) -> str:
        return self._fingerprint

    def get_type_analyze_hook(self, fullname: str) -> Callable[[AnalyzeTypeContext], Type] | None:
        return _analyze_annotated if fullname in ANNOTATED_TYPE_NAMES else None

    def get_function_hook(self, fullname: str) -> Callable[[FunctionContext], Type] | None:
        if fullname == schedule.RUN:
            return self._schedule.run
        self._schedule.note_current_code()
        return None

    def get_method_hook(self, fullname: str) -> None:
        self._schedule.note_current_code()


def _analyze_annotated(ctx: AnalyzeTypeContext) -> Type:
    analyzer: Any = ctx.api
    plain: Type = analyzer.try_analyze_special_unbound_type(ctx.type, "typing.Annotated")
    marked = marks.mark(plain, ctx.type, analyzer.api)
    if marked is not plain:
        schedule.ensure_noted(analyzer.api)
    return marked


def _fingerprint() -> str:
    """Changes with the plugin's code. mypy itself watches only `__init__.py` for that."""
    here = Path(__file__).parent
    sources = sorted([*here.rglob("*.py"), *here.with_name("core").glob("*.py")])
    return hashlib.sha256(b"".join(map(Path.read_bytes, sources))).hexdigest()
