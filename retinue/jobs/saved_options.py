"""The options that a run or a batch was hosted with, kept so that resuming needs none."""

from __future__ import annotations

import hashlib
import os
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from pathlib import Path

import structlog

from retinue.core.errors import BadInput
from retinue.core.records.record import Record
from retinue.host.config.home import Home, write_whole
from retinue.host.config.settings import Settings
from retinue.jobs.user_module import load_app
from retinue.models.endpoints import BUILT_IN
from retinue.runtime.options import HostOptions

log = structlog.get_logger()


class SavedOptions(Record):
    """The command-line options that a run was started with."""

    run_id: str = ""
    app: str | None = None
    app_folder: Path | None = None
    backend: str | None = None
    driver_backend: str | None = None
    script: Path | None = None
    patch: Path | None = None
    has_ended: bool = False  # kept for a retry, a rebase or a change to a batch

    @classmethod
    def of(
        cls,
        app: str | None,
        backend: str | None,
        driver_backend: str | None,
        script: Path | None,
        patch: Path | None,
    ) -> SavedOptions:
        if patch and (patch.is_dir() or not os.access(patch.absolute().parent, os.W_OK)):
            raise BadInput(
                f"--patch {patch} cannot be written: name a file in a folder that exists"
            )
        return cls(
            app=app,
            app_folder=Path.cwd() if app else None,
            backend=backend,
            driver_backend=driver_backend,
            script=script and script.absolute(),
            patch=patch and patch.absolute(),
        )

    def over(self, earlier: SavedOptions | None) -> SavedOptions:
        """These options, with the earlier ones as defaults."""
        given = {name: value for name, value in self if value}
        return earlier.model_copy(update=given) if earlier else self

    def refuse_for_remote(self) -> None:
        if self.app or self.backend or self.script:
            raise BadInput(
                "with --remote, give --app, --backend and --script to `retinue worker` instead"
            )

    def all_scripted(self, settings: Settings) -> bool:
        backends = self.backend or settings.backend, self.driver_backend or settings.driver_backend
        return self.script is not None and "tangle" not in backends

    @asynccontextmanager
    async def options(
        self, settings: Settings, task_queue: str | None = None
    ) -> AsyncIterator[HostOptions]:
        tools, checks = load_app(self.app, self.app_folder or Path())
        async with AsyncExitStack() as stack:
            providers = None
            if self.script:
                from retinue.testing import ScriptedModel

                model = await stack.enter_async_context(
                    ScriptedModel(self.script, keep_requests=False)
                )
                providers = dict.fromkeys([*BUILT_IN, *settings.providers], model.endpoint)
                log.info("the model is scripted", script=str(self.script))
                if not self.all_scripted(settings):
                    log.warning(
                        "--script does not reach agents that Tangle runs itself: "
                        "they still use a real model, at your cost"
                    )
            yield HostOptions(
                tools=tools,
                checks=checks,
                backend=self.backend,
                driver_backend=self.driver_backend,
                providers=providers,
                task_queue=task_queue,
            )


class SavedOptionsStore:
    """Keeps each run's `SavedOptions` in `RETINUE_HOME`."""

    def __init__(self, home: Home) -> None:
        self._folder = home.folder("launches")

    def keep(self, saved: SavedOptions) -> None:
        write_whole(
            self._file(saved.run_id),
            saved.model_copy(update={"has_ended": False}).model_dump_json(),
        )

    def set_aside(self, run_id: str) -> None:
        """Keep the options of a run or a batch that has ended, but leave it out of `all`."""
        if saved := self.of(run_id):
            ended = saved.model_copy(update={"has_ended": True})
            write_whole(self._file(run_id), ended.model_dump_json())

    def drop(self, run_id: str) -> None:
        self._file(run_id).unlink(missing_ok=True)

    def of(self, run_id: str) -> SavedOptions | None:
        return _read(self._file(run_id))

    def all(self) -> list[SavedOptions]:
        saved = map(_read, sorted(self._folder.glob("*.json")))
        return [each for each in saved if each and not each.has_ended]

    def _file(self, run_id: str) -> Path:
        return self._folder / f"{hashlib.sha256(os.fsencode(run_id)).hexdigest()[:24]}.json"


def _read(file: Path) -> SavedOptions | None:
    with suppress(FileNotFoundError):
        return SavedOptions.model_validate_json(file.read_bytes())
    return None
