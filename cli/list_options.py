"""Options that take a list, as in `--signals A B C`, which click has no form for."""

from pathlib import Path

import click


class WithLists(click.Command):
    """Repeatable options whose metavar ends in `...` take the words up to the next option or file."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        lists = {flag for param in self.params if (param.metavar or "").endswith("...") for flag in param.opts}
        spread: list[str] = []
        flag = None
        for word in args:
            if word.startswith("-"):
                flag = word if word in lists else None
            elif flag and spread[-1] != flag:
                flag = None if Path(word).is_file() else flag
                spread += [flag] if flag else []
            spread.append(word)
        return super().parse_args(ctx, spread)
