"""The command: `python -m kernel_audit`."""

from pathlib import Path

import click

from kernel_audit import debian
from kernel_audit.audit import read_sentences, undecided, unused_patterns
from kernel_audit.decisions import Decisions
from kernel_audit.log_calls import CORE_FILES, DRIVER


@click.command()
@click.argument("trees", nargs=-1, type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--record", is_flag=True, help="Record what is listed as rightly classed.")
def main(trees: tuple[Path, ...], record: bool) -> None:
    """List what amdgpu can log that has not been decided on, and exit 1 if there is any.

    TREES are kernel source trees. Without any, Debian's are fetched, and a pattern that matches
    nothing in them is listed too.
    """
    for tree in trees:
        if missing := [path for path in (DRIVER, *CORE_FILES) if not (tree / path).exists()]:
            raise click.BadParameter(f"{tree} is not a kernel tree: it has no {missing[0]}")
    try:
        read = trees or tuple(map(debian.fetch, debian.SUITES))
    except RuntimeError as error:
        raise click.ClickException(f"cannot fetch a kernel: {error}") from error
    decisions = Decisions()
    sentences = [sentence for tree in read for sentence in read_sentences(tree)]
    listed = undecided(sentences, decisions)
    for sentence in listed:
        place = f"{sentence.tree.name} {sentence.call.file}:{sentence.call.line}"
        click.echo(f"{sentence.fingerprint} {sentence.kind or 'unclassed'} {place}")
        click.echo(f"    {sentence.samples[0]}")
    unused = [] if trees else unused_patterns(sentences, decisions)
    for pattern in unused:
        click.echo(f"matches nothing: {pattern}")
    total = len({sentence.fingerprint for sentence in sentences})
    classed = len({sentence.fingerprint for sentence in sentences if sentence.kind})
    click.echo(f"{total} sentences, {classed} classed, {len(listed)} to decide on")
    if record:
        decisions.record(sentence.fingerprint for sentence in listed)
    if unused or (listed and not record):
        raise SystemExit(1)


if __name__ == "__main__":
    main()
