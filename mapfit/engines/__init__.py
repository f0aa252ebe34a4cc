"""Engines run rounds, and know nothing about learning."""

from mapfit.engines.base import Engine
from mapfit.engines.local import LocalEngine
from mapfit.engines.mrjob import MrjobEngine
from mapfit.engines.sessions import EngineLike, Session, session
from mapfit.engines.spark import SparkEngine

__all__ = [
    "Engine",
    "EngineLike",
    "LocalEngine",
    "MrjobEngine",
    "Session",
    "SparkEngine",
    "session",
]
