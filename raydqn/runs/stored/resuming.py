"""What a resume takes over from a run folder, and what it leaves behind."""

import logging
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any

from raydqn.base.errors import RaydqnError
from raydqn.base.files import atomic
from raydqn.checkpoints import Checkpoint
from raydqn.config.kept import Kept
from raydqn.config.migrations import migrated, stored_config
from raydqn.config.schema import Config
from raydqn.config.sections import warn_of_unused
from raydqn.config.settings import Settings, build, layer
from raydqn.kernels.random import derive
from raydqn.layouts.base import Start
from raydqn.learner.league import with_champion, without_league
from raydqn.runs.folder import Run
from raydqn.runs.stored.game_data import changed_data
from raydqn.runs.stored.keeping import Manifest, differences, is_of_the_game
from raydqn.runs.stored.reopening import Reopened, Source

_log = logging.getLogger("raydqn")


class Resumption:
    """It writes nothing before `commit`, so a resume that is refused leaves the run as it was."""

    def __init__(self, run: Run) -> None:
        self.run = run
        self.document = run.document
        path = run.checkpoint("latest")
        self.began = path.exists() or bool(run.metrics)  # one that failed in start-up starts again
        self.latest = Checkpoint.read(path) if self.began else Checkpoint({}, self.document)
        self.totals = self.latest.counters.get("totals", {})
        self.spent = (self.totals.get("train_seconds", 0), self.totals.get("env_steps", 0))
        self.changes: list[str] = []  # to the game
        self._committed = False

    def budget(self, seconds: Any, steps: Any) -> Settings:
        more = build(Config, layer({}, {"seconds": seconds, "steps": steps}))
        return {
            "seconds": more.seconds and more.seconds + self.spent[0],
            "steps": more.steps and more.steps + self.spent[1],
        }

    def reopen(self, given: Settings, trust_code: bool) -> Reopened:
        stored = migrated(self.document)
        before, algo = stored_config(self.latest.config), given.get("algo") or stored.get("algo")
        needed = Config(algo=algo or before.algo).algorithm_class.sections
        if self.began and not set(needed) <= set(before.algorithm_class.sections):
            raise RaydqnError(
                f"{self.run.location} cannot go on with {algo}, since {before.algo} trained it; "
                "start a new run from its weights with raydqn train --init"
            )
        warn_of_unused(given, algo or before.algo)
        if self.began:
            stored.pop("init", None)  # it has served, and may be gone
        source = Source(self.run.location, self.run.path, Kept.read(self.document))
        return source.reopen(stored, given, trust_code)

    def compared(self, manifest: Manifest) -> Manifest:
        """Note what will differ from the run so far, and return the manifest to go on with."""
        if self.began:
            manifest = replace(manifest, config=replace(manifest.config, init=self.run.config.init))
        if edited := differences(self.latest.config, self.document):
            _log.warning(
                "config.toml differs from the latest checkpoint in %s; going on by config.toml",
                ", ".join(edited),
            )
        sections = ("env", "options", "rollout", *manifest.config.algorithm_class.sections)
        self.changes = [
            key
            for key in differences(self.latest.config, manifest.document())
            if self.began and is_of_the_game(key) and key.startswith(sections)
        ]
        if self.began:
            self.changes += changed_data(Kept.read(self.latest.config).data, manifest.kept.data)
        return manifest

    def best(self) -> Checkpoint:
        """The best checkpoint if the new evaluations compare with it, and else an empty one."""
        path = self.run.checkpoint("best")
        if self.changes or not path.exists():
            return Checkpoint({})
        try:
            return Checkpoint.read(path)
        except RaydqnError as error:
            _log.warning("%s; the next evaluation will replace it", error)
            return Checkpoint({})

    def start(self, config: Config, best: Checkpoint) -> Start:
        key = derive(config.seed, self.latest.counters["starts"])
        return Start(key, self.tensors(best), self.totals, self.replay(config))

    def tensors(self, best: Checkpoint) -> Mapping[str, Any]:
        """Those to go on from. A league of earlier selves lasts as long as its game does."""
        if self.changes:
            return without_league(self.latest.tensors)
        is_rated = "rating" in best.counters.get("evaluation", {})
        return with_champion(self.latest.tensors, best.policy_weights() if is_rated else {})

    def replay(self, config: Config) -> Mapping[str, Any] | None:
        path = self.run.checkpoint("replay")
        if self.changes or not path.exists():
            return None
        try:
            stored = Checkpoint.read(path)
        except RaydqnError as error:
            raise RaydqnError(f"{error}; delete it to resume with an empty replay") from error
        if not stored.tensors:
            return None
        shape = (stored.counters["capacity"], stored.counters.get("shards", 1))
        if shape != (config.replay.capacity, config.cluster.shards):
            raise RaydqnError(
                f"{path} has another replay.capacity or cluster.shards; "
                "delete it to resume without it"
            )
        return stored.tensors

    def commit(self, manifest: Manifest) -> None:
        """Call once the roles have started."""
        self._committed = True
        if self.changes:
            self._leave_the_old_game()
        manifest.write(self.run)
        self.run.rewind_metrics(self.spent[0])

    @contextmanager
    def summary_restored_if_refused(self) -> Iterator[None]:
        path = self.run.path / "summary.json"
        before = path.read_bytes() if path.exists() else None
        try:
            yield
        finally:
            if self.began and before is not None and not self._committed:
                with suppress(RaydqnError):  # the refusal says more
                    with atomic(path) as draft:
                        draft.write_bytes(before)
                    self.run.publish()

    def _leave_the_old_game(self) -> None:
        """Files are overwritten and not removed, which storage at a URI may not allow."""
        best, replay = self.run.checkpoint("best"), self.run.checkpoint("replay")
        aside = self.run.checkpoint(f"best-before-{self.totals.get('env_steps', 0):.0f}")
        if best.exists() and not aside.exists():
            with atomic(aside) as draft:
                shutil.copyfile(best, draft)
        unscored = {key: self.latest.counters[key] for key in ("totals", "starts")}
        replace(self.latest, counters={**unscored, "evaluation": {}}).save(best)
        if replay.exists():
            Checkpoint({}).save(replay)
        _log.warning(
            "%s changed, so the replay starts empty and the best checkpoint is chosen anew%s",
            ", ".join(self.changes),
            f"; the best so far is now {aside.name}" if aside.exists() else "",
        )
