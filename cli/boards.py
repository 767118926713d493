import click


@click.command("boards")
@click.option("--markdown", is_flag=True, help="Print the table as it stands in the docs.")
def command(markdown: bool) -> None:
    """List the boards that flash can prepare."""
    from ..boards.catalog import markdown_table, text_table

    if markdown:
        click.echo(markdown_table())
    else:
        click.echo(f"{text_table()}\n\nNext: canwarden flash TARGET --board NAME --bundle BUNDLE --bitrate 500000")
