"""What the command is asked for, and what it answers, whatever the kind of problem."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypeVar

from speedproof.core.records import Json
from speedproof.device.dispatch import resolve_backend
from speedproof.errors import InputError, MissingPackageError
from speedproof.files.resume import SavedWork, resumable_job
from speedproof.particles.io.fields import FieldSource
from speedproof.particles.io.kde_settings import KdeSettings
from speedproof.particles.io.sde_settings import SdeFileSettings
from speedproof.particles.io.settings import Settings

AnySettings = TypeVar("AnySettings", Settings, SdeFileSettings, KdeSettings)


@dataclass(frozen=True)
class Outcome:
    """The files that were written, and some lines that say what came of the problem."""

    written: list[Path]
    summary: list[str]


@dataclass(frozen=True)
class Outputs:
    """The files to write."""

    result: Path
    picture: Path
    trajectories: Path | None

    def paths(self) -> list[Path]:
        """Return them all, the result first."""
        return [path for path in (self.result, self.picture, self.trajectories) if path is not None]


@dataclass(frozen=True)
class Request:
    """A problem file, the name of its result if that was given, and the flags that replace its keys."""

    source: Path
    target: Path | None
    flags: Mapping[str, Json]

    @property
    def folder(self) -> Path:
        """The folder from which the problem's paths start."""
        return self.source.parent

    def apply_flags(self, settings: AnySettings, allowed: Collection[str], kind: str) -> AnySettings:
        """Return the settings with the flags' values. Refuse a flag that this `kind` of problem has no use for."""
        for key in self.flags:
            if key not in allowed:
                raise InputError(
                    f"--{key.replace('_', '-')} has no meaning for {kind}, which {self.source} asks for; leave it out.",
                    arguments=(key,),
                )
        settings = replace(settings, **self.flags)
        # A back end that a flag or the environment names is checked here, so that the error doesn't blame the file.
        if "backend" in self.flags or settings.backend == "auto":
            resolve_backend(str(settings.backend))
        return settings

    @contextmanager
    def blaming_the_file(self) -> Iterator[None]:
        """Put the problem's name and line before the block's `InputError`, unless only flags are at fault."""
        from speedproof.particles.io.problem_file import locate_error  # It needs pydantic.

        try:
            yield
        except MissingPackageError:
            raise
        except InputError as error:
            if error.arguments and set(error.arguments) <= set(self.flags):
                raise
            raise locate_error(self.source, error, ignored_keys=self.flags) from error

    def name_outputs(self, ending: str, trajectories: str | None = None) -> Outputs:
        """Return the outputs. By default the result is PROBLEM-ending.h5."""
        target = self.target or self.source.with_name(f"{self.source.stem}-{ending}.h5")
        paths = None
        if trajectories is not None:
            paths = self.folder / Path(trajectories).expanduser()
        return Outputs(target, target.parent / f"{target.stem}.png", paths)

    def writing(
        self, outputs: Outputs, sources: Iterable[FieldSource], backend: object
    ) -> AbstractContextManager[SavedWork]:
        """Lock the outputs for a block that writes them. They appear only if it succeeds."""
        inputs = [self.source, *(source.path for source in sources)]
        options = {**self.flags, "backend": resolve_backend(str(backend))}
        # The files appear in the order given, so the result comes last: if it exists, all are complete.
        return resumable_job(outputs.paths()[::-1], inputs, options, "iterations")
