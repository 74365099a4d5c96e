"""Hydra's groups. Hydra imports this package to find them, and so learns of the schema."""

from hydra.core.config_store import ConfigStore

from trackpolicy.configs.schema import Config

ConfigStore.instance().store("trackpolicy_schema", Config)
