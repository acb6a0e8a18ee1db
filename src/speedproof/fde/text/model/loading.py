"""Calling transformers, which is slow to import, talkative, and has many kinds of error."""

from collections.abc import Iterator
from contextlib import contextmanager
from types import ModuleType

from speedproof.core.messages import one_line
from speedproof.core.packages import require_package
from speedproof.errors import InputError
from speedproof.fde.text.model.files import TEXT_EXTRA, ModelFiles


@contextmanager
def loading(files: ModelFiles) -> Iterator[ModuleType]:
    """Yield transformers for a block that loads a model. It stays silent, and any failure is an `InputError`."""
    for package in ("torch", "transformers"):
        require_package(package, TEXT_EXTRA)
    try:
        import transformers
    except ImportError as error:  # It is installed, but something that it needs is not.
        raise InputError(f"embedding text needs speedproof's `text` extra: {error}.") from error

    verbosity = transformers.logging.get_verbosity()
    had_progress_bar = transformers.logging.is_progress_bar_enabled()
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    try:
        yield transformers
    except InputError:
        raise
    except Exception as error:
        raise files.error(one_line(error, 300)) from error
    finally:
        transformers.logging.set_verbosity(verbosity)
        if had_progress_bar:
            transformers.logging.enable_progress_bar()
