"""All that a process on any node needs to build a role: the config and the user's files."""

from dataclasses import dataclass
from pathlib import Path

from raydqn.algorithms.base import Algorithm
from raydqn.base import sources
from raydqn.config.bundles import Bundle, bundles_of
from raydqn.config.files import NamedPlace, move_places
from raydqn.config.schema import Config, algorithm_for
from raydqn.config.settings import build, flatten, to_dict
from raydqn.kernels.availability import choose_device
from raydqn.kernels.spaces import Spaces
from raydqn.layouts.seats import Seat, config_for


@dataclass(frozen=True)
class Blueprint:
    """The files are those at the run's start, so editing them does not change a replacement."""

    config: Config
    spaces: Spaces
    bundles: dict[str, Bundle]
    contents: dict[str, bytes]  # by digest

    @staticmethod
    def of(algorithm: Algorithm) -> "Blueprint":
        bundles = bundles_of(flatten(to_dict(algorithm.config)))
        files = (file for bundle in bundles.values() for file in bundle.files)
        contents = {file.sha256: sources.read(Path(file.origin)) for file in files}
        return Blueprint(algorithm.config, algorithm.env_spaces, bundles, contents)

    def algorithm(self, seat: Seat) -> Algorithm:
        """The algorithm as that role sees it, in the process that calls this."""
        choose_device(seat.device)
        config = build(Config, move_places(flatten(to_dict(self.config)), self._on_this_node))
        return algorithm_for(config_for(seat, config), self.spaces)

    def _on_this_node(self, named: NamedPlace) -> str:
        bundle = self.bundles.get(named.place)
        if bundle is None or bundle.digest == Bundle.of(named).digest:
            return named.place
        return bundle.unpack(named, lambda file: self.contents[file.sha256])
