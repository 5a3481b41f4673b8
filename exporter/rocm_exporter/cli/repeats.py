"""Refuses an option that is given twice, where click would silently keep only the last."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NoReturn

import click


class CommandWithOwnRefusal(click.Command, ABC):
    """A command whose caller would misread click's exit status for a wrong command line."""

    @abstractmethod
    def refuse(self, error: click.UsageError, arguments: Sequence[str]) -> NoReturn:
        """Raises the exception that ends the command."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        try:
            return super().parse_args(ctx, list(args))
        except click.UsageError as error:
            self.refuse(error, args)


def refuse_repeats(
    command: click.Command, arguments: Sequence[str], parent: click.Context | None = None
) -> None:
    """Checks a whole command line, through any subcommands, before anything runs."""
    context = click.Context(command, parent, **command.context_settings)
    try:
        _, rest, given = command.make_parser(context).parse_args(list(arguments))
    except click.UsageError:  # click finds it again, and reports it
        return
    earlier: dict[str | None, click.Parameter] = {}
    for option in given:
        if option.name in earlier and _overrides(option, earlier[option.name]):
            spellings = "/".join(dict.fromkeys([*earlier[option.name].opts, *option.opts]))
            error = click.UsageError(f"{spellings} is given more than once, and takes one value")
            if isinstance(command, CommandWithOwnRefusal):
                command.refuse(error, arguments)
            raise error
        earlier[option.name] = option
    if isinstance(command, click.Group) and rest:
        name, *its_arguments = rest
        if subcommand := command.get_command(context, name):
            refuse_repeats(subcommand, its_arguments, context)


def _overrides(option: click.Parameter, earlier: click.Parameter) -> bool:
    if option is not earlier or not isinstance(option, click.Option):
        return True
    says_the_same = option.is_flag and not option.secondary_opts
    return not (option.multiple or option.count or says_the_same)
