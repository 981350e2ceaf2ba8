"""Stricter parsing than Typer's."""

from collections import Counter
from typing import Any

from typer.core import TyperCommand, TyperOption

from manyviews_score.errors import ManyviewsError


class StrictCommand(TyperCommand):
    """Refuses a repeat of an option that takes one value, where Typer would keep the last."""

    # The context's class is Click's or Typer's own, depending on the version of Typer.
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        _, _, given = self.make_parser(ctx).parse_args(list(args))
        for option, times in Counter(given).items():
            if times > 1 and isinstance(option, TyperOption) and not (option.multiple or option.is_flag):
                raise ManyviewsError(f"{option.opts[0]} takes one value, and was given {times} times.")
        return super().parse_args(ctx, args)
