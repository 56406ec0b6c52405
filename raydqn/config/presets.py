"""Presets: the settings that suit an algorithm, an environment and a device."""

from pathlib import Path

from raydqn import algorithms
from raydqn.base.devices import device_type
from raydqn.config.schema import Config
from raydqn.config.settings import Settings, build, flatten, layer, read_toml

DEVICES = ("cpu", "cuda")


def with_presets(given: Settings, device: str, kinds: tuple[str, ...] = ()) -> Settings:
    """`given`, over the presets for `kinds` of game, its environment and the algorithm."""
    config, settings = build(Config, given), Settings()
    for name in ("default", config.env, *kinds):
        for algo in config.algorithm_class.sections:
            settings = layer(settings, read_preset(algo, name, device_type(device)))
    return {**layer(settings, given), "device": device}


def read_preset(algo: str, name: str, device: str) -> Settings:
    """A preset has tables for every device, and then `[cpu...]` and `[cuda...]` ones."""
    if not has_preset(algo, name):
        return {}
    preset = read_toml(_path(algo, name))
    overlays = {key: preset.pop(key, {}) for key in DEVICES}
    return layer(flatten(preset), flatten(overlays[device]))


def has_preset(algo: str, name: str) -> bool:
    return name.isidentifier() and _path(algo, name).exists()


def _path(algo: str, name: str) -> Path:
    return Path(algorithms.__file__).parent / algo / "presets" / f"{name}.toml"
