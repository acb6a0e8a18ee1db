"""The flags that several commands share, so that they read alike in each."""

from typing import Annotated, Any

import typer


def option(description: str, *names: str, **more: Any) -> Any:
    """A flag whose description states its default."""
    return typer.Option(*names, help=description, show_default=False, **more)


def backend() -> Any:
    return option("auto (the default), cpu, cuda, reference or emulated.", metavar="NAME")


def variant(default: str, *others: str) -> Any:
    return option(f"{default} (the default), {', '.join(others[:-1])} or {others[-1]}.", metavar="NAME")


def outdir(contents: str, default: str) -> Any:
    return option(f"The folder for {contents}. Default: {default}.", metavar="DIR")


Backend = Annotated[str, backend()]
